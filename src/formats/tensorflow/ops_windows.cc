// Convolutions, pools and the normalisations of images.
#include <algorithm>
#include <cmath>

#include "formats/tensorflow/data_format.h"

namespace cleave::tensorflow_format {
namespace {

struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;

  int64_t rank() const { return std::ssize(kernel); }
  int64_t span(int64_t axis) const { return product(Ints{kernel[axis] - 1, dilations[axis]}) + 1; }
  Attributes attributes() const {
    return {{attr::kKernelShape, kernel}, {attr::kStrides, strides}, {attr::kDilations, dilations}};
  }
};

int64_t rank_by_name(const NodeContext& c) { return c.node.op.find("3D") != std::string::npos ? 5 : 4; }

// All beginnings and then all ends, for VALID and EXPLICIT.
Ints stated_padding(const NodeContext& c, const DataFormat& data_format) {
  const std::string mode = c.node.text("padding");
  const int64_t count = data_format.rank() - 2;
  Ints pads(2 * count, 0);
  if (mode == "VALID") return pads;
  const Ints pairs = c.node.integers("explicit_paddings");
  if (mode != "EXPLICIT" || std::ssize(pairs) != 2 * data_format.rank()) fail("its padding \"{}\" is not valid", mode);
  for (int64_t axis = 0; axis < count; ++axis) {
    pads[axis] = pairs[2 * data_format.source_axis(axis)];
    pads[count + axis] = pairs[2 * data_format.source_axis(axis) + 1];
  }
  return pads;
}

// The window's attributes with its padding. Where no attribute can say it, `x` is padded with `fill` instead.
Attributes padded_window(NodeContext& c, const DataFormat& data_format, const Window& window, Expr& x,
                         std::optional<double> fill) {
  if (c.node.text("padding") != "SAME")
    return window.attributes().with({{attr::kPads, stated_padding(c, data_format)}});
  Exprs before;
  Exprs after;
  bool can_be_automatic = true;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const bool is_fixed = window.strides[axis] == 1 || window.span(axis) == 1;
    const Expr total = is_fixed ? pack(c, {window.span(axis) - 1})
                                : same_padding(x.size(axis + 2), window.span(axis), window.strides[axis]);
    before.emplace_back(total / 2);
    after.emplace_back(total - before.back());
    // Runtimes disagree on automatic padding with dilation, or with gaps between the windows.
    can_be_automatic &= window.dilations[axis] == 1 && window.kernel[axis] >= window.strides[axis];
  }
  const auto known = known_ints(pack(c, {pack(c, before), pack(c, after)}));
  if (known) return window.attributes().with({{attr::kPads, *known}});
  if (can_be_automatic) return window.attributes().with({{attr::kAutoPad, "SAME_UPPER"}});
  if (!fill) fail("its padding depends on sizes that are not known; give them with --input");
  x = pad(x, {0, 0, pack(c, before), 0, 0, pack(c, after)}, *fill);
  return window.attributes();
}

Window filter_window(const NodeContext& c, const DataFormat& data_format, const Value& filter) {
  const auto sizes = filter.has_rank(data_format.rank()) ? to_ints(filter.shape()) : std::nullopt;
  if (!sizes || contains(*sizes, 0))
    fail("its filter is {}, expected {} fixed sizes", filter.type(), data_format.rank());
  return {{sizes->begin(), sizes->end() - 2},
          data_format.spatial(c.node.integers("strides")),
          data_format.spatial(c.node.integers("dilations"))};
}

// From [spatial axes..., a, b] to [b, a, spatial axes...].
Expr filter_for_onnx(Expr filter) {
  Ints perm = iota(0, filter->rank() - 2);
  perm.insert(perm.begin(), {filter->rank() - 1, filter->rank() - 2});
  return transpose(filter, perm);
}

// Where the caller chooses the number of channels, and so of groups, each group's filters become a block of one filter.
Expr filter_for_open_groups(NodeContext& c, Expr filter, Expr channels) {
  const int64_t depth = filter->dim(-2).value();
  const int64_t count = filter->dim(-1).value();
  const Expr groups = channels / depth;
  const Expr owners = arange(c, count) * groups / count;
  const Expr is_own = equal(unsqueeze(arange(c, groups), {1, 2}), owners);
  const Expr blocks = where(is_own, unsqueeze(filter, {-3}), 0);
  return reshape(blocks, {filter.sizes(0, -2), groups * depth, count});
}

Operands convolution(NodeContext& c) {
  const DataFormat data_format(c, rank_by_name(c));
  Expr filter = c.input(1);
  const Window window = filter_window(c, data_format, *filter);
  Expr x = data_format.enter(c.input(0));
  const int64_t depth = filter->dim(-2).value();
  int64_t groups = x->has_shape() ? x->dim(1).constant().value_or(depth) / depth : 1;
  if (c.node.op.starts_with("Depthwise")) {
    filter = reshape(filter, {window.kernel[0], window.kernel[1], 1, -1});
    groups = depth;
  } else if (x->has_shape() && x->dim(1).is_symbol() && !x->dim(1).has_unknown_since(0) && filter->dim(-1) != 1) {
    filter = filter_for_open_groups(c, filter, x.size(1));
  }
  const Attributes attributes =
      padded_window(c, data_format, window, x, 0).with({{attr::kGroup, std::max<int64_t>(groups, 1)}});
  return {data_format.leave(emit(c, op::Conv, {x, filter_for_onnx(filter)}, attributes))};
}

// The gradient of a convolution whose input had the shape in input 0.
Operands transposed_convolution(NodeContext& c) {
  const DataFormat data_format(c, rank_by_name(c));
  const Window window = filter_window(c, data_format, *c.input(1));
  const Expr x = data_format.enter(c.input(2));
  const bool is_same = c.node.text("padding") == "SAME";
  const Ints stated = is_same ? Ints{} : stated_padding(c, data_format);
  const bool lists_all_axes = c.input(0)->dim(0) != window.rank();
  Exprs before;
  Exprs after;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const Expr full = (x.size(axis + 2) - 1) * window.strides[axis] + window.span(axis);
    const Expr excess = full - c.element(c.input(0), lists_all_axes ? data_format.source_axis(axis) : axis);
    before.emplace_back(is_same ? maximum(excess, 0) / 2 : pack(c, {stated[axis]}));
    after.emplace_back(excess - before.back());
  }
  const Exprs operands{x, filter_for_onnx(c.input(1))};
  auto pads = known_ints(pack(c, {pack(c, before), pack(c, after)}));
  if (!pads) {
    const Expr crops = -pack(c, {0, 0, pack(c, before), 0, 0, pack(c, after)});
    return {data_format.leave(apply(op::Pad, emit(c, op::ConvTranspose, operands, window.attributes()), crops))};
  }
  Ints extra;
  for (int64_t& end : std::span(*pads).last(window.rank())) {
    extra.push_back(end < 0 ? -std::max<int64_t>(end, -INT32_MAX) : 0);
    end = std::max<int64_t>(end, 0);
  }
  Attributes attributes = window.attributes().with({{attr::kPads, *pads}});
  if (!all_equal_to(extra, 0)) attributes.set({attr::kOutputPadding, extra});
  return {data_format.leave(emit(c, op::ConvTranspose, operands, attributes))};
}

Operands pool(NodeContext& c) {
  const DataFormat data_format(c, rank_by_name(c));
  const bool has_inputs = c.node.op == "MaxPoolV2";
  const Window window{data_format.spatial(has_inputs ? c.known(1) : c.node.integers("ksize")),
                      data_format.spatial(has_inputs ? c.known(2) : c.node.integers("strides")),
                      data_format.spatial({})};
  const bool is_max = c.node.op.starts_with("Max");
  Expr x = data_format.enter(c.input(0));
  const Attributes attributes =
      padded_window(c, data_format, window, x, is_max ? std::optional(-HUGE_VAL) : std::nullopt);
  return {data_format.leave(emit(c, is_max ? op::MaxPool : op::AveragePool, {x}, attributes))};
}

// Indices count through one image, channels last, or through the whole batch.
Operands pool_with_indices(NodeContext& c) {
  const DataFormat data_format(c, 4);
  const Window window{data_format.spatial(c.node.integers("ksize")), data_format.spatial(c.node.integers("strides")),
                      data_format.spatial({})};
  Expr x = data_format.enter(c.input(0));
  const Attributes attributes = padded_window(c, data_format, window, x, std::nullopt);
  const Exprs pooled = emit_all(c, op::MaxPool, {x}, attributes, 2);
  const Expr channels = x.size(1);
  const Expr pixels = x.size(2) * x.size(3);
  const Expr places = data_format.leave(pooled[1]);
  Expr pixel = apply(op::Mod, places, pixels);
  if (c.node.flag("include_batch_in_index")) {
    pixel = pixel + places / (pixels * channels) * pixels;
  }
  const Expr indices = pixel * channels + arange(c, channels);
  return {data_format.leave(pooled[0]), indices.to(c.node.dtype("Targmax", DType::kI64))};
}

Operands extract_patches(NodeContext& c) {
  const DataFormat data_format(c, 4);
  const Window window{data_format.spatial(c.node.integers("ksizes")), data_format.spatial(c.node.integers("strides")),
                      data_format.spatial(c.node.integers("rates"))};
  Expr x = c.input(0);
  // The columns first, since each Gather adds an axis.
  for (const int64_t axis : {1, 0}) {
    if (c.node.text("padding") == "SAME") {
      const Expr total = same_padding(x.size(axis + 1), window.span(axis), window.strides[axis]);
      x = apply(op::Pad, x, pack(c, {total / 2, total - total / 2}), nullptr, Ints{axis + 1});
    }
    const Expr count = (x.size(axis + 1) - window.span(axis)) / window.strides[axis] + 1;
    const Expr starts = unsqueeze(arange(c, count) * window.strides[axis], {1});
    x = gather(x, axis + 1, starts + arange(c, window.kernel[axis]) * window.dilations[axis]);
  }
  x = transpose(x, {0, 1, 3, 2, 4, 5});
  return {reshape(x, {x.sizes(0, 3), x.size(5) * product(window.kernel)})};
}

// Keras also uses the training form, for LayerNormalization.
Operands batch_norm(NodeContext& c) {
  const DataFormat data_format(c, c.node.text("data_format").size() == 5 ? 5 : 4);
  const float epsilon = c.node.real("epsilon", 1e-4F);
  const DType dtype = c.input(0)->dtype();
  const Expr x = data_format.enter(c.input(0)).to(c.input(1)->dtype());
  if (!c.node.flag("is_training", true)) {
    const Expr y = emit(c, op::BatchNormalization, {x, c.input(1), c.input(2), c.input(3), c.input(4)},
                        {{attr::kEpsilon, epsilon}});
    return {data_format.leave(y.to(dtype)), c.input(3), c.input(4)};
  }
  Ints axes = iota(0, data_format.rank());
  axes.erase(axes.begin() + 1);
  const Expr centred = x - reduce(op::ReduceMean, x, axes, true);
  const Expr variance = reduce(op::ReduceMean, centred * centred, axes, true);
  const Expr unit = centred / sqrt(variance + epsilon);
  const Expr scaled = unit * along_axis(c.input(1), 1, data_format.rank());
  return {data_format.leave((scaled + along_axis(c.input(2), 1, data_format.rank())).to(dtype))};
}

// The batch normalisation of TensorFlow 0, which Inception's first releases have.
Operands global_normalisation(NodeContext& c) {
  const Expr deviation = sqrt(c.input(2) + c.node.real("variance_epsilon", 0));
  const Expr y = (c.input(0) - c.input(1)) / deviation;
  return {(c.node.flag("scale_after_normalization") ? y * c.input(4) : y) + c.input(3)};
}

// ONNX divides alpha by the window's size, and TensorFlow does not.
Operands local_response_norm(NodeContext& c) {
  const DataFormat data_format(c, 4);
  const int64_t size = 2 * std::clamp<int64_t>(c.node.integer("depth_radius", 5), 0, INT32_MAX) + 1;
  const Attributes attributes{{attr::kSize, size},
                              {attr::kAlpha, c.node.real("alpha", 1) * static_cast<double>(size)},
                              {attr::kBeta, c.node.real("beta", 0.5F)},
                              {attr::kBias, c.node.real("bias", 1)}};
  return {data_format.leave(emit(c, op::LRN, {data_format.enter(c.input(0))}, attributes))};
}

}  // namespace

void add_window_converters(Converters& table) {
  table.add({
      {"Conv2D Conv3D DepthwiseConv2dNative", convolution},
      {"Conv2DBackpropInput Conv3DBackpropInputV2", transposed_convolution},
      {"MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D", pool},
      {"MaxPoolWithArgmax", pool_with_indices},
      {"ExtractImagePatches", extract_patches},
      {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_norm},
      {"BatchNormWithGlobalNormalization", global_normalisation},
      {"LRN", local_response_norm},
  });
}

}  // namespace cleave::tensorflow_format
