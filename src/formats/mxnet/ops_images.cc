// Convolutions, pools and resampling.
#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/mxnet/node_context.h"

namespace cleave::mxnet_format {
namespace {

// An entry for each axis of the kernel. An empty tuple means the fallback.
Ints per_axis(const NodeContext& c, const std::string& key, size_t rank, int64_t fallback) {
  Ints given = c.node.integers(key);
  if (given.empty() || all_equal_to(given, fallback)) return Ints(rank, fallback);
  if (given.size() != rank || std::ranges::min(given) < fallback || std::ranges::max(given) > INT32_MAX)
    fail("its {} is {}, expected {} numbers of at least {}", key, to_string(given), rank, fallback);
  return given;
}

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Attributes window_of(const NodeContext& c) {
  if (!c.node.text("layout", "NC").starts_with("NC")) fail("the layout {} is not supported", c.node.text("layout"));
  const Ints kernel = c.node.integers("kernel");
  if (kernel.empty() || std::ranges::min(kernel) < 1 || std::ranges::max(kernel) > INT32_MAX)
    fail("its kernel is {}", to_string(kernel));
  const Ints pads = per_axis(c, "pad", kernel.size(), 0);
  return {{attr::kKernelShape, kernel},
          {attr::kStrides, per_axis(c, "stride", kernel.size(), 1)},
          {attr::kDilations, per_axis(c, "dilate", kernel.size(), 1)},
          {attr::kPads, joined(pads, pads)}};
}

Exprs convolution(NodeContext& c) {
  return {emit(c, op::Conv, c.inputs, window_of(c).with({{attr::kGroup, c.node.integer("num_group", 1)}}))};
}

Exprs deconvolution(NodeContext& c) {
  Attributes window = window_of(c).with({{attr::kGroup, c.node.integer("num_group", 1)}});
  const Ints kernel = window.get(attr::kKernelShape);
  Ints extra = per_axis(c, "adj", kernel.size(), 0);
  if (const Ints target = per_axis(c, "target_shape", kernel.size(), 0); !all_equal_to(target, 0)) {
    Ints pads;
    for (int64_t i = 0; i < std::ssize(kernel); ++i) {
      const Dim full = (c.input(0)->dim(i + 2) - 1) * window.get(attr::kStrides)[i] +
                       (kernel[i] - 1) * window.get(attr::kDilations)[i] + 1;
      const auto excess = (full - target[i]).constant();
      if (!excess) fail("target_shape needs fixed sizes; give them with --input");
      pads.push_back((*excess + 1) / 2);
      extra[i] = *excess % 2;
    }
    window.set({attr::kPads, joined(pads, pads)});
  }
  // More at the end is less taken off there, as far as that goes.
  Ints pads = window.get(attr::kPads);
  for (size_t i = 0; i < extra.size(); ++i) {
    const int64_t shared = std::min(extra[i], pads[extra.size() + i]);
    extra[i] -= shared;
    pads[extra.size() + i] -= shared;
  }
  window.set({attr::kPads, pads});
  if (!all_equal_to(extra, 0)) window.set({attr::kOutputPadding, extra});
  return {emit(c, op::ConvTranspose, c.inputs, window)};
}

// What the convention "full" adds at the ends, so that the last windows reach every element.
Expr overhang(NodeContext& c, const Attributes& window) {
  const std::string convention = c.node.text("pooling_convention", "valid");
  const Ints& kernel = window.get(attr::kKernelShape);
  ExprLikes extra;
  for (int64_t i = 0; i < std::ssize(kernel); ++i) {
    const int64_t stride = window.get(attr::kStrides)[i];
    const Expr padded = c.input(0).size(i + 2) + 2 * window.get(attr::kPads)[i];
    if (convention == "same") {
      extra.emplace_back(same_padding(padded, kernel[i], stride));
    } else {
      extra.push_back(convention == "full" && stride > 1 ? ExprLike(apply(op::Mod, kernel[i] - padded, stride)) : 0);
    }
  }
  return pack(c, extra);
}

// `fill` is what lies outside the image, or empty if that does not count towards an average.
Expr slide(NodeContext& c, const OpDef& op, Expr x, Attributes window, Expr extra, std::optional<double> fill) {
  const Ints kernel = window.get(attr::kKernelShape);
  const auto known = known_ints(extra);
  Ints pads = window.get(attr::kPads);
  bool touches_image = true;
  for (size_t i = 0; i < kernel.size(); ++i) {
    touches_image &= pads[i] + (known ? (*known)[i] : window.get(attr::kStrides)[i] - 1) < kernel[i];
    if (known) pads[kernel.size() + i] += (*known)[i];
  }
  if (&op == &op::AveragePool) window.set({attr::kCountIncludePad, fill.has_value()});
  if (touches_image && known) return emit(c, op, {x}, window.with({{attr::kPads, pads}}));
  if (touches_image && fill != 0 && c.node.text("pooling_convention") == "full")
    return emit(c, op, {x}, window.with({{attr::kCeilMode, true}}));
  if (!fill) fail("a window lies wholly outside the image");
  const Expr own = pack(c, {Ints{pads.begin(), pads.begin() + std::ssize(kernel)}});
  x = pad(x, {0, 0, own, 0, 0, own + extra}, scalar(c, x->dtype(), *fill));
  window.erase(attr::kPads);
  return emit(c, op, {x}, window);
}

Expr window_sums(NodeContext& c, Expr x) {
  if (c.node.flag("global_pool")) return reduce(op::ReduceSum, x, iota(2, x->rank()), true);
  const Attributes window = window_of(c);
  return slide(c, op::AveragePool, x, window, overhang(c, window), 0) * product(window.get(attr::kKernelShape));
}

Exprs pooling(NodeContext& c) {
  Expr x = c.input(0);
  const std::string kind = c.node.text("pool_type", "max");
  if (kind == "sum") return {window_sums(c, x)};
  if (kind == "lp") {
    const double exponent = c.node.real("p_value");
    const Expr terms = exponent == 1 ? abs(x) : power(x, exponent);
    const Expr sums = window_sums(c, terms);
    return {power(abs(sums), 1 / exponent) * apply(op::Sign, sums)};
  }
  if (kind != "max" && kind != "avg") fail("its pool_type is \"{}\"", kind);
  if (c.node.flag("global_pool")) return {apply(kind == "max" ? op::GlobalMaxPool : op::GlobalAveragePool, x)};
  Attributes window = window_of(c);
  const Expr extra = overhang(c, window);
  if (kind == "max") {
    const double lowest = x->dtype() == DType::kF32 ? std::numeric_limits<float>::lowest() : -HUGE_VAL;
    return {slide(c, op::MaxPool, x, window, extra, lowest)};
  }
  if (!c.node.flag("count_include_pad", true)) return {slide(c, op::AveragePool, x, window, extra, std::nullopt)};
  if (is_filled_with(extra, 0)) return {slide(c, op::AveragePool, x, window, extra, 0)};
  // The padding counts, and the overhang does not.
  const Ints& pads = window.get(attr::kPads);
  x = apply(op::Pad, x, pads, nullptr, iota(2, x->rank()));
  return {slide(c, op::AveragePool, x, window.with({{attr::kPads, Ints(pads.size(), 0)}}), extra, std::nullopt)};
}

// [new length, length]: each row averages the elements that its share of the axis touches.
Expr averaging_matrix(NodeContext& c, int64_t length, int64_t new_length) {
  std::vector<double> weights(length * new_length);
  for (int64_t row = 0; row < new_length; ++row) {
    const int64_t first = row * length / new_length;
    const int64_t count = ((row + 1) * length + new_length - 1) / new_length - first;
    std::fill_n(weights.begin() + row * length + first, count, 1.0 / static_cast<double>(count));
  }
  return constant(c, Tensor::of_doubles(c.input(0)->dtype(), {new_length, length}, weights));
}

Exprs adaptive_average(NodeContext& c) {
  constexpr int64_t kLongest = 8192;
  const Expr x = c.input(0);
  Ints wanted = c.node.integers("output_size");
  if (all_equal_to(wanted, 1)) return {apply(op::GlobalAveragePool, x)};
  wanted.resize(2, wanted.front());
  const Ints sizes{x->dim(2).constant().value_or(0), x->dim(3).constant().value_or(0)};
  const auto [least, most] = std::ranges::minmax(joined(sizes, wanted));
  if (least < 1 || most > kLongest) fail("it needs fixed sizes of at most {}; give them with --input", kLongest);
  if (sizes[0] % wanted[0] == 0 && sizes[1] % wanted[1] == 0) {
    const Ints kernel{sizes[0] / wanted[0], sizes[1] / wanted[1]};
    return {emit(c, op::AveragePool, {x}, {{attr::kKernelShape, kernel}, {attr::kStrides, kernel}})};
  }
  const Expr by_columns = matmul(x, transpose_matrices(averaging_matrix(c, sizes[1], wanted[1])));
  return {matmul(averaging_matrix(c, sizes[0], wanted[0]), by_columns)};
}

Exprs upsampling(NodeContext& c) {
  const int64_t scale = c.node.integer("scale");
  if (scale < 1) fail("its scale is {}", scale);
  if (c.node.text("sample_type") == "bilinear") {
    const Attributes window{{attr::kStrides, Ints(2, scale)},
                            {attr::kPads, Ints(4, scale / 2)},
                            {attr::kGroup, c.node.integer("num_filter")}};
    return {emit(c, op::ConvTranspose, {c.input(0), c.input(1)}, window)};
  }
  // Further inputs grow to the first one's new size.
  const Attributes nearest{{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}};
  const auto factor = static_cast<double>(scale);
  const Expr scales = constant(c, Tensor::of_doubles(DType::kF32, {4}, std::vector{1.0, 1.0, factor, factor}));
  Expr result = emit(c, op::Resize, {c.input(0), nullptr, scales}, nearest);
  for (Expr other : std::span(c.inputs).subspan(1)) {
    const Expr grown =
        emit(c, op::Resize, {other, nullptr, nullptr, pack(c, {other.sizes(0, 2), result.sizes(2)})}, nearest);
    result = c.node.text("multi_input_mode", "concat") == "sum" ? result + grown : concat({result, grown}, 1);
  }
  return {result};
}

Exprs resize_bilinear(NodeContext& c) {
  const Expr x = c.input(0);
  const std::string mode = c.node.text("mode", "size");
  if (mode != "size" && mode != "like") fail("the mode \"{}\" is not supported", mode);
  const auto length = [&](int64_t axis, const std::string& key) -> ExprLike {
    if (mode == "like") return c.input(1).size(axis);
    if (!c.node.has("scale_" + key)) return c.node.integer(key, 1);
    const double scale = c.node.real("scale_" + key);
    if (const auto fixed = x->dim(axis).constant(); fixed && scale > 0 && scale < INT16_MAX) {
      return static_cast<int64_t>(static_cast<float>(scale) * static_cast<float>(std::min<int64_t>(*fixed, INT32_MAX)));
    }
    return (x.size(axis).to(DType::kF32) * scale).to(DType::kI64);
  };
  const Expr sizes = pack(c, {x.sizes(0, 2), length(2, "height"), length(3, "width")});
  const char* coordinates = c.node.flag("align_corners", true) ? "align_corners" : "half_pixel";
  return {emit(c, op::Resize, {x, nullptr, nullptr, sizes},
               {{attr::kMode, "linear"}, {attr::kCoordinateTransformationMode, coordinates}})};
}

Exprs crop(NodeContext& c) {
  const Expr x = c.input(0);
  const Expr lengths = c.inputs.size() > 1 ? c.input(1).sizes(2, 4) : pack(c, {per_axis(c, "h_w", 2, 0)});
  const Expr starts =
      c.node.flag("center_crop") ? (x.sizes(2, 4) - lengths) / 2 : pack(c, {per_axis(c, "offset", 2, 0)});
  return {apply(op::Slice, x, starts, starts + lengths, Ints{2, 3})};
}

template <const OpDef* kOp>
Exprs move_blocks(NodeContext& c) {
  return {emit(c, *kOp, {c.input(0)}, {{attr::kBlocksize, c.node.integer("block_size")}})};
}

}  // namespace

void add_image_converters(Converters& table) {
  table.add({
      {"Convolution Convolution_v1", convolution},
      {"Deconvolution", deconvolution},
      {"Pooling Pooling_v1", pooling},
      {"_contrib_AdaptiveAvgPooling2D", adaptive_average},
      {"UpSampling", upsampling},
      {"_contrib_BilinearResize2D", resize_bilinear},
      {"Crop", crop},
      {"depth_to_space", move_blocks<&op::DepthToSpace>},
      {"space_to_depth", move_blocks<&op::SpaceToDepth>},
  });
}

}  // namespace cleave::mxnet_format
