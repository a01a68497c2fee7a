// Convolutions, pools and the normalisations of images.
#include <algorithm>
#include <cmath>

#include "formats/tensorflow/layout.h"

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

int64_t rank_by_name(const Call& c) { return c.node.op.find("3D") != std::string::npos ? 5 : 4; }

// All beginnings and then all ends, for VALID and EXPLICIT.
Ints stated_padding(const Call& c, const Layout& layout) {
  const std::string mode = c.node.text("padding");
  const int64_t count = layout.rank() - 2;
  Ints pads(2 * count, 0);
  if (mode == "VALID") return pads;
  const Ints pairs = c.node.integers("explicit_paddings");
  if (mode != "EXPLICIT" || std::ssize(pairs) != 2 * layout.rank()) fail("its padding \"{}\" is not valid", mode);
  for (int64_t axis = 0; axis < count; ++axis) {
    pads[axis] = pairs[2 * layout.source_axis(axis)];
    pads[count + axis] = pairs[2 * layout.source_axis(axis) + 1];
  }
  return pads;
}

// What SAME adds along one axis, so that the result has ceil(size / stride) entries. The odd one goes at the end.
Value* same_padding(Call& c, Value* length, const Window& window, int64_t axis) {
  const int64_t stride = window.strides[axis];
  Value* last_start = c.times(c.minus(c.over(c.plus(length, stride - 1), stride), 1), stride);
  return c.apply(op::Max, c.minus(c.plus(last_start, window.span(axis)), length), 0);
}

// The window's attributes with its padding. Where no attribute can say it, `x` is padded with `fill` instead.
Attributes padded_window(Call& c, const Layout& layout, const Window& window, Value*& x, std::optional<double> fill) {
  if (c.node.text("padding") != "SAME") return window.attributes().with({{attr::kPads, stated_padding(c, layout)}});
  Terms before{0, 0};
  Terms after{0, 0};
  bool can_be_automatic = true;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const bool is_fixed = window.strides[axis] == 1 || window.span(axis) == 1;
    Value* total = is_fixed ? c.ints({window.span(axis) - 1}) : same_padding(c, c.size(x, axis + 2), window, axis);
    before.emplace_back(c.over(total, 2));
    after.emplace_back(c.minus(total, before.back()));
    // Runtimes disagree on automatic padding with dilation, or with gaps between the windows.
    can_be_automatic &= window.dilations[axis] == 1 && window.kernel[axis] >= window.strides[axis];
  }
  const auto known =
      known_ints(c.list({c.list({before.begin() + 2, before.end()}), c.list({after.begin() + 2, after.end()})}));
  if (known) return window.attributes().with({{attr::kPads, *known}});
  if (can_be_automatic) return window.attributes().with({{attr::kAutoPad, "SAME_UPPER"}});
  if (!fill) fail("its padding depends on sizes that are not known; give them with --input");
  x = c.add(op::Pad, {x, c.list({c.list(before), c.list(after)}), c.scalar(x->dtype(), *fill)});
  return window.attributes();
}

Window filter_window(const Call& c, const Layout& layout, const Value& filter) {
  const auto sizes = filter.has_rank(layout.rank()) ? to_ints(filter.shape()) : std::nullopt;
  if (!sizes || contains(*sizes, 0)) fail("its filter is {}, expected {} fixed sizes", filter.type(), layout.rank());
  return {{sizes->begin(), sizes->end() - 2},
          layout.spatial(c.node.integers("strides")),
          layout.spatial(c.node.integers("dilations"))};
}

// From [spatial axes..., a, b] to [b, a, spatial axes...].
Value* filter_for_onnx(Call& c, Value* filter) {
  Ints perm = iota(0, filter->rank() - 2);
  perm.insert(perm.begin(), {filter->rank() - 1, filter->rank() - 2});
  return c.transpose(filter, perm);
}

// Where the caller chooses the number of channels, and so of groups, each group's filters become a block of one filter.
Value* filter_for_open_groups(Call& c, Value* filter, Value* channels) {
  const int64_t depth = filter->dim(-2).value();
  const int64_t count = filter->dim(-1).value();
  Value* groups = c.over(channels, depth);
  Value* owners = c.over(c.times(c.range(count), groups), count);
  Value* is_own = c.apply(op::Equal, c.unsqueeze(c.range(groups), {1, 2}), owners);
  Value* blocks = c.where(is_own, c.unsqueeze(filter, {-3}), 0);
  return c.reshape(blocks, {c.sizes(filter, 0, -2), c.times(groups, depth), count});
}

Operands convolution(Call& c) {
  const Layout layout(c, rank_by_name(c));
  Value* filter = c.input(1);
  const Window window = filter_window(c, layout, *filter);
  Value* x = layout.enter(c.input(0));
  const int64_t depth = filter->dim(-2).value();
  int64_t groups = x->has_shape() ? x->dim(1).constant().value_or(depth) / depth : 1;
  if (c.node.op.starts_with("Depthwise")) {
    filter = c.reshape(filter, {window.kernel[0], window.kernel[1], 1, -1});
    groups = depth;
  } else if (x->has_shape() && x->dim(1).is_symbol() && !x->dim(1).has_unknown_since(0) && filter->dim(-1) != 1) {
    filter = filter_for_open_groups(c, filter, c.size(x, 1));
  }
  const Attributes attributes =
      padded_window(c, layout, window, x, 0).with({{attr::kGroup, std::max<int64_t>(groups, 1)}});
  return {layout.leave(c.add(op::Conv, {x, filter_for_onnx(c, filter)}, attributes))};
}

// The gradient of a convolution whose input had the shape in input 0.
Operands transposed_convolution(Call& c) {
  const Layout layout(c, rank_by_name(c));
  const Window window = filter_window(c, layout, *c.input(1));
  Value* x = layout.enter(c.input(2));
  const bool is_same = c.node.text("padding") == "SAME";
  const Ints stated = is_same ? Ints{} : stated_padding(c, layout);
  const bool lists_all_axes = c.input(0)->dim(0) != window.rank();
  Terms before;
  Terms after;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    Value* full = c.plus(c.times(c.minus(c.size(x, axis + 2), 1), window.strides[axis]), window.span(axis));
    Value* excess = c.minus(full, c.element(c.input(0), lists_all_axes ? layout.source_axis(axis) : axis));
    before.emplace_back(is_same ? c.over(c.apply(op::Max, excess, 0), 2) : c.ints({stated[axis]}));
    after.emplace_back(c.minus(excess, before.back()));
  }
  const Values operands{x, filter_for_onnx(c, c.input(1))};
  auto pads = known_ints(c.list({c.list(before), c.list(after)}));
  if (!pads) {
    Value* crops = c.add(op::Neg, {c.list({0, 0, c.list(before), 0, 0, c.list(after)})});
    return {layout.leave(c.add(op::Pad, {c.add(op::ConvTranspose, operands, window.attributes()), crops}))};
  }
  Ints extra;
  for (int64_t& end : std::span(*pads).last(window.rank())) {
    extra.push_back(end < 0 ? -std::max<int64_t>(end, -INT32_MAX) : 0);
    end = std::max<int64_t>(end, 0);
  }
  Attributes attributes = window.attributes().with({{attr::kPads, *pads}});
  if (!all_equal_to(extra, 0)) attributes.set({attr::kOutputPadding, extra});
  return {layout.leave(c.add(op::ConvTranspose, operands, attributes))};
}

Operands pool(Call& c) {
  const Layout layout(c, rank_by_name(c));
  const bool has_inputs = c.node.op == "MaxPoolV2";
  const Window window{layout.spatial(has_inputs ? c.known(1) : c.node.integers("ksize")),
                      layout.spatial(has_inputs ? c.known(2) : c.node.integers("strides")), layout.spatial({})};
  const bool is_max = c.node.op.starts_with("Max");
  Value* x = layout.enter(c.input(0));
  const Attributes attributes = padded_window(c, layout, window, x, is_max ? std::optional(-HUGE_VAL) : std::nullopt);
  return {layout.leave(c.add(is_max ? op::MaxPool : op::AveragePool, {x}, attributes))};
}

// Indices count through one image, channels last, or through the whole batch.
Operands pool_with_indices(Call& c) {
  const Layout layout(c, 4);
  const Window window{layout.spatial(c.node.integers("ksize")), layout.spatial(c.node.integers("strides")),
                      layout.spatial({})};
  Value* x = layout.enter(c.input(0));
  const Attributes attributes = padded_window(c, layout, window, x, std::nullopt);
  const Node& pooled = c.add_node({op::MaxPool, {x}, attributes, 2});
  Value* channels = c.size(x, 1);
  Value* pixels = c.times(c.size(x, 2), c.size(x, 3));
  Value* places = layout.leave(pooled.output(1));
  Value* pixel = c.apply(op::Mod, places, pixels);
  if (c.node.flag("include_batch_in_index")) {
    pixel = c.plus(pixel, c.times(c.over(places, c.times(pixels, channels)), pixels));
  }
  Value* indices = c.plus(c.times(pixel, channels), c.range(channels));
  return {layout.leave(pooled.output(0)), c.cast(indices, c.node.dtype("Targmax", DType::kI64))};
}

Operands extract_patches(Call& c) {
  const Layout layout(c, 4);
  const Window window{layout.spatial(c.node.integers("ksizes")), layout.spatial(c.node.integers("strides")),
                      layout.spatial(c.node.integers("rates"))};
  Value* x = c.input(0);
  // The columns first, since each Gather adds an axis.
  for (const int64_t axis : {1, 0}) {
    if (c.node.text("padding") == "SAME") {
      Value* total = same_padding(c, c.size(x, axis + 1), window, axis);
      x = c.add(op::Pad,
                {x, c.list({c.over(total, 2), c.minus(total, c.over(total, 2))}), nullptr, c.ints({axis + 1})});
    }
    Value* count = c.plus(c.over(c.minus(c.size(x, axis + 1), window.span(axis)), window.strides[axis]), 1);
    Value* starts = c.unsqueeze(c.times(c.range(count), window.strides[axis]), {1});
    x = c.gather(x, axis + 1, c.plus(starts, c.times(c.range(window.kernel[axis]), window.dilations[axis])));
  }
  x = c.transpose(x, {0, 1, 3, 2, 4, 5});
  return {c.reshape(x, {c.sizes(x, 0, 3), c.times(c.size(x, 5), product(window.kernel))})};
}

// Keras also uses the training form, for LayerNormalization.
Operands batch_norm(Call& c) {
  const Layout layout(c, c.node.text("data_format").size() == 5 ? 5 : 4);
  const float epsilon = c.node.real("epsilon", 1e-4F);
  const DType dtype = c.input(0)->dtype();
  Value* x = c.cast(layout.enter(c.input(0)), c.input(1)->dtype());
  if (!c.node.flag("is_training", true)) {
    Value* y =
        c.add(op::BatchNormalization, {x, c.input(1), c.input(2), c.input(3), c.input(4)}, {{attr::kEpsilon, epsilon}});
    return {layout.leave(c.cast(y, dtype)), c.input(3), c.input(4)};
  }
  Ints axes = iota(0, layout.rank());
  axes.erase(axes.begin() + 1);
  Value* centred = c.minus(x, c.reduce(op::ReduceMean, x, axes, true));
  Value* variance = c.reduce(op::ReduceMean, c.times(centred, centred), axes, true);
  Value* unit = c.over(centred, c.add(op::Sqrt, {c.plus(variance, epsilon)}));
  Value* scaled = c.times(unit, c.along_channels(c.input(1), layout.rank()));
  return {layout.leave(c.cast(c.plus(scaled, c.along_channels(c.input(2), layout.rank())), dtype))};
}

// The batch normalisation of TensorFlow 0, which Inception's first releases have.
Operands global_normalisation(Call& c) {
  Value* deviation = c.add(op::Sqrt, {c.plus(c.input(2), c.node.real("variance_epsilon", 0))});
  Value* y = c.over(c.minus(c.input(0), c.input(1)), deviation);
  return {c.plus(c.node.flag("scale_after_normalization") ? c.times(y, c.input(4)) : y, c.input(3))};
}

// ONNX divides alpha by the window's size, and TensorFlow does not.
Operands local_response_norm(Call& c) {
  const Layout layout(c, 4);
  const int64_t size = 2 * std::clamp<int64_t>(c.node.integer("depth_radius", 5), 0, INT32_MAX) + 1;
  const Attributes attributes{{attr::kSize, size},
                              {attr::kAlpha, c.node.real("alpha", 1) * static_cast<double>(size)},
                              {attr::kBeta, c.node.real("beta", 0.5F)},
                              {attr::kBias, c.node.real("bias", 1)}};
  return {layout.leave(c.add(op::LRN, {layout.enter(c.input(0))}, attributes))};
}

}  // namespace

void add_window_meanings(Meanings& table) {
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
