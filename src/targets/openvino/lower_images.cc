// Convolutions, pools, resampling and detection.
#include <algorithm>
#include <cmath>
#include <limits>

#include "aten/tensors.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

Settings padding(const Ints& pads, const char* mode) {
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  return {{"pads_begin", Ints(pads.begin(), middle)}, {"pads_end", Ints(middle, pads.end())}, {"auto_pad", mode}};
}

// An attribute with an entry for each spatial axis. It has no default yet where the kernel's sizes are open.
Ints steps_of(const Lowering& l, Attr<Ints> key) {
  return l.attributes.has(key) ? l.attributes.get(key) : Ints(l.node.input(0)->rank() - 2, 1);
}

// Strides and padding.
Settings window_of(const Lowering& l) {
  const Setting strides{"strides", steps_of(l, attr::kStrides)};
  const std::string mode = l.node.get_or(attr::kAutoPad, "NOTSET");
  if (l.attributes.has(attr::kPads)) return padding(l.attributes.get(attr::kPads), "explicit").with({strides});
  const Ints none(2 * steps_of(l, attr::kStrides).size(), 0);
  return padding(none, mode == "SAME_UPPER"   ? "same_upper"
                       : mode == "SAME_LOWER" ? "same_lower"
                                              : "valid")
      .with({strides});
}

Exprs convolve(Lowering& l, std::string_view plain, std::string_view grouped, Settings window) {
  const int64_t groups = l.attributes.get(attr::kGroup);
  Expr weights = l.input(1);
  if (groups > 1) weights = reshape(weights, {groups, weights.size(0) / groups, weights.sizes(1)});
  window.set(Setting{"dilations", steps_of(l, attr::kDilations)});
  const Expr y = l.layer({groups > 1 ? grouped : plain}, {l.input(0), weights}, window);
  if (l.input(2) == nullptr) return {y};
  return {y + unsqueeze(along_axis(l.input(2), 1, l.input(1)->rank()), {0})};
}

// The CPU plugin needs a kernel of fixed sizes. For any other, the windows are gathered and multiplied as matrices.
Expr convolve_by_gathering(Lowering& l) {
  using aten::Expr;
  using aten::Exprs;
  const aten::Recording recording(l);
  const Expr weights = l.input(1);
  const int64_t rank = weights.rank() - 2;
  const std::string mode = l.node.get_or(attr::kAutoPad, "NOTSET");
  const Ints pads = l.attributes.has(attr::kPads) ? l.attributes.get(attr::kPads) : Ints(2 * rank, 0);
  Expr x = l.input(0);
  Exprs counts(rank);
  // From the last axis back, since each becomes two: the place in the kernel, and the window.
  for (int64_t i = rank - 1; i >= 0; --i) {
    const int64_t stride = steps_of(l, attr::kStrides).at(i);
    const int64_t dilation = steps_of(l, attr::kDilations).at(i);
    const Expr size = x.size(i + 2);
    const Expr span = (weights.size(i + 2) - 1) * dilation + 1;
    Expr before = pads.at(i);
    Expr after = pads.at(rank + i);
    if (mode.starts_with("SAME")) {
      const Expr total = maximum(floor_divide(size - 1, stride) * stride + span - size, 0);
      before = floor_divide(total + (mode == "SAME_LOWER" ? 1 : 0), 2);
      after = total - before;
    }
    const Exprs none(x.rank(), 0);
    x = pad(x, spliced(none, i + 2, {before}), spliced(none, i + 2, {after}));
    counts[i] = floor_divide(size + before + after - span, stride) + 1;
    x = take(x, i + 2, unsqueeze(arange(weights.size(i + 2)) * dilation, 1) + arange(counts[i]) * stride);
  }
  Ints order{0, 1};
  for (const int64_t first : {2, 3}) {
    for (int64_t i = 0; i < rank; ++i) order.push_back(first + 2 * i);
  }
  const int64_t groups = l.attributes.get(attr::kGroup);
  const Expr depth = product_of(weights.sizes(1, weights.rank()));
  const Expr windows = reshape(permute(x, order), {x.size(0), groups, depth, product_of(counts)});
  const Expr y =
      reshape(matmul(reshape(weights, {groups, -1, depth}), windows), Exprs{x.size(0), weights.size(0)} + counts);
  return (l.input(2) != nullptr ? y + aten::along(l.input(2), 1, y.rank()) : y).plain();
}

Exprs convolution(Lowering& l) {
  if (l.input(1)->has_shape() && !to_ints(l.input(1)->shape())) return {convolve_by_gathering(l)};
  return convolve(l, "Convolution", "GroupConvolution", window_of(l));
}

Exprs transposed_convolution(Lowering& l) {
  const Ints& kernel = l.attributes.get(attr::kKernelShape);
  const Ints& strides = l.attributes.get(attr::kStrides);
  const auto rank = std::ssize(kernel);
  Ints extra = l.attributes.has(attr::kOutputPadding) ? l.attributes.get(attr::kOutputPadding) : Ints(rank, 0);
  Ints pads = l.attributes.has(attr::kPads) ? l.attributes.get(attr::kPads) : Ints(2 * rank, 0);
  const bool has_target = l.attributes.has(attr::kOutputShape);
  for (int64_t i = 0; i < rank && (has_target || !l.attributes.has(attr::kPads)); ++i) {
    const Dim size = l.input(0)->dim(i + 2);
    const Ints target = has_target ? l.attributes.get(attr::kOutputShape) : Ints{};
    if (has_target && std::ssize(target) < rank) throw_decline("output_shape is {}", to_string(target));
    const Dim full =
        (size - 1) * strides[i] + extra[i] + Dim(kernel[i] - 1) * l.attributes.get(attr::kDilations)[i] + 1;
    const auto excess = (full - (has_target ? Dim(target[target.size() - rank + i]) : size * strides[i])).constant();
    if (!excess) throw_decline("output_shape needs fixed sizes");
    const int64_t total = std::max<int64_t>(*excess, 0);
    pads[i] = l.attributes.get(attr::kAutoPad) == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[rank + i] = total - pads[i];
    if (has_target) extra[i] += total - *excess;
  }
  const Settings window = padding(pads, "explicit").with({{"strides", strides}, {"output_padding", extra}});
  return convolve(l, "ConvolutionBackpropData", "GroupConvolutionBackpropData", window);
}

Settings pool_window(const Lowering& l) {
  return window_of(l).with({{"kernel", l.attributes.get(attr::kKernelShape)},
                            {"rounding_type", l.attributes.get(attr::kCeilMode) ? "ceil_torch" : "floor"}});
}

Exprs max_pool(Lowering& l) {
  if (l.attributes.get(attr::kStorageOrder) != 0 && !l.node.uses_only_first_output())
    throw_decline("its indices are column-major");
  const Settings settings = pool_window(l).with(
      {{"dilations", l.attributes.get(attr::kDilations)}, {"index_element_type", "i64"}, {"axis", 0}});
  const Layer kind{"MaxPool", l.attributes.get(attr::kCeilMode) ? 14 : 8};
  return l.layer_giving({l.result_type(), {DType::kI64, l.result_type().shape}}, kind, {l.input(0)}, settings);
}

// OpenVINO also counts the part of a last window that overhangs the padding, so the padding is made explicit.
Expr average_over_explicit_padding(Lowering& l) {
  const Ints& pads = l.attributes.get(attr::kPads);
  const Ints& strides = l.attributes.get(attr::kStrides);
  const auto middle = pads.begin() + std::ssize(strides);
  const Expr amounts = pack(l, {0, 0, Ints{pads.begin(), middle}, 0, 0, Ints{middle, pads.end()}});
  Expr y = emit(l, op::AveragePool, {apply(op::Pad, l.input(0), amounts)},
                l.attributes.with({{attr::kPads, Ints(pads.size(), 0)}, {attr::kCountIncludePad, false}}));
  // No window starts in the padding at the end.
  for (int64_t i = 0; i < std::ssize(strides); ++i) {
    y = slice(y, i + 2, 0, (l.input(0).size(i + 2) + (pads[i] + strides[i] - 1)) / strides[i]);
  }
  return y;
}

Exprs average_pool(Lowering& l) {
  if (l.attributes.get(attr::kCeilMode) && l.attributes.get(attr::kCountIncludePad) && l.attributes.has(attr::kPads)) {
    return {average_over_explicit_padding(l)};
  }
  Settings settings = pool_window(l).with({Lowering::truth("exclude-pad", !l.attributes.get(attr::kCountIncludePad))});
  const Ints& dilations = l.attributes.get(attr::kDilations);
  if (all_equal_to(dilations, 1))
    return {l.layer({"AvgPool", l.attributes.get(attr::kCeilMode) ? 14 : 1}, {l.input(0)}, settings)};
  return {l.layer({"AvgPool", 16}, {l.input(0)}, settings.with({{"dilations", dilations}}))};
}

template <const OpDef* kReduction>
Exprs global_pool(Lowering& l) {
  return {reduce(*kReduction, l.input(0), iota(2, l.input(0)->rank()), true)};
}

std::string interpolation_of(const Lowering& l, const Ints& axes) {
  const std::string& mode = l.attributes.get(attr::kMode);
  if (mode == "nearest") return mode;
  if (l.attributes.get(attr::kAntialias)) {
    const bool is_pillows = axes.size() <= 2 && l.attributes.get(attr::kExcludeOutside) &&
                            l.attributes.get(attr::kCoordinateTransformationMode).ends_with("half_pixel");
    if (!is_pillows) throw_decline("OpenVINO antialiases only as Pillow does");
    return "bi" + mode + "_pillow";
  }
  if (mode == "cubic" && l.attributes.get(attr::kExcludeOutside))
    throw_decline("OpenVINO cannot exclude what lies outside");
  return mode == "cubic" ? mode : "linear_onnx";
}

Exprs resize(Lowering& l) {
  const Expr x = l.input(0);
  const std::string& coordinates = l.attributes.get(attr::kCoordinateTransformationMode);
  if (is_among(coordinates, "tf_crop_and_resize half_pixel_symmetric"))
    throw_decline("OpenVINO has no {}", coordinates);
  if (l.attributes.get(attr::kKeepAspectRatioPolicy) != "stretch")
    throw_decline("OpenVINO cannot keep an aspect ratio");
  const bool by_sizes = l.input(3) != nullptr;
  Expr amounts = l.input(by_sizes ? 3 : 2);
  if (amounts == nullptr) throw_decline("it has neither scales nor sizes");
  Ints axes = l.attributes.has(attr::kAxes) ? l.attributes.get(attr::kAxes) : iota(0, x->rank());
  for (int64_t& axis : axes) axis = normalise_axis(axis, x->rank());
  // Its fast kernels take only the spatial axes.
  const auto is_unchanged = [&](int64_t axis) {
    if (!by_sizes && amounts->constant() != nullptr) return amounts->constant()->to_doubles().at(axis) == 1;
    return by_sizes && x->dim(axis) == l.node.output()->dim(axis);
  };
  if (x->rank() > 2 && axes == iota(0, x->rank()) && is_unchanged(0) && is_unchanged(1)) {
    axes = iota(2, x->rank());
    amounts = slice(amounts, 0, 2, INT64_MAX);
  }
  const Settings settings{{"mode", interpolation_of(l, axes)},
                          {"shape_calculation_mode", by_sizes ? "sizes" : "scales"},
                          {"coordinate_transformation_mode", coordinates},
                          {"nearest_mode", l.attributes.get(attr::kNearestMode)},
                          {"antialias", "false"},
                          {"pads_begin", Ints(x->rank(), 0)},
                          {"pads_end", Ints(x->rank(), 0)},
                          {"cube_coeff", l.attributes.get(attr::kCubicCoeffA)}};
  return {l.layer({"Interpolate", 11}, {x, amounts, pack(l, {axes})}, settings)};
}

Exprs move_blocks(Lowering& l) {
  const char* mode = l.node.get_or(attr::kMode, "DCR") == "DCR" ? "blocks_first" : "depth_first";
  return {
      l.layer({l.node.op().name}, {l.input(0)}, {{"block_size", l.attributes.get(attr::kBlocksize)}, {"mode", mode}})};
}

Exprs grid_sample(Lowering& l) {
  if (l.input(0)->rank() != 4) throw_decline("OpenVINO samples only images of two axes");
  const std::string mode = l.node.get_or(attr::kMode, "linear");
  const Settings settings{l.flag("align_corners", attr::kAlignCorners),
                          {"mode", mode == "nearest" ? mode : "bi" + mode},
                          {"padding_mode", l.node.get_or(attr::kPaddingMode, "zeros")}};
  return {l.layer({"GridSample", 9}, l.inputs(), settings)};
}

Exprs local_response_norm(Lowering& l) {
  const Settings settings{{"alpha", l.node.get_or(attr::kAlpha, 1e-4F)},
                          {"beta", l.node.get_or(attr::kBeta, 0.75F)},
                          {"bias", l.node.get_or(attr::kBias, 1)},
                          {"size", l.attributes.get(attr::kSize)}};
  return {l.layer({"LRN"}, {l.input(0), pack(l, {1})}, settings)};
}

Exprs suppress(Lowering& l) {
  const auto scalar_or = [&](size_t index, DType dtype, double fallback) {
    return as_scalar(l.input_or(index, scalar(l, dtype, fallback)));
  };
  // OpenVINO also suppresses at an overlap that equals the threshold.
  Expr overlap = scalar_or(3, DType::kF32, 0);
  if (const auto known = single_element(l.input_or(3, overlap))) {
    overlap = scalar(l, DType::kF32,
                     std::max(std::nextafter(static_cast<float>(*known), 2.0F), std::numeric_limits<float>::min()));
  } else {
    // A little over half a unit in the last place rounds up to the next float.
    overlap = maximum(overlap + overlap * 0x1.01p-24, std::numeric_limits<float>::min());
  }
  const Exprs inputs{l.input(0), l.input(1), scalar_or(2, DType::kI64, 0), overlap,
                     scalar_or(4, DType::kF32, std::numeric_limits<float>::lowest())};
  const Settings settings{{"box_encoding", l.node.get_or(attr::kCenterPointBox, false) ? "center" : "corner"},
                          {"sort_result_descending", "false"},
                          {"output_type", "i64"}};
  const Types types{l.result_type(), {DType::kF32, l.result_type().shape}, {DType::kI64, Shape{1}}};
  return {l.layer_giving(types, {"NonMaxSuppression", 9}, inputs, settings).front()};
}

Exprs align_regions(Lowering& l) {
  if (l.node.get_or(attr::kMode, "avg") != "avg") throw_decline("OpenVINO takes the maximum in another way");
  const bool has_half_pixels = l.node.get_or(attr::kCoordinateTransformationMode, "half_pixel") == "half_pixel";
  const Settings settings{{"pooled_h", l.node.get_or(attr::kOutputHeight, 1)},
                          {"pooled_w", l.node.get_or(attr::kOutputWidth, 1)},
                          {"sampling_ratio", l.node.get_or(attr::kSamplingRatio, 0)},
                          {"spatial_scale", l.node.get_or(attr::kSpatialScale, 1)},
                          {"mode", "avg"},
                          {"aligned_mode", has_half_pixels ? "half_pixel_for_nn" : "asymmetric"}};
  const Expr y = l.layer({"ROIAlign", 9}, l.inputs(), settings);
  if (!has_half_pixels || l.node.get_or(attr::kSamplingRatio, 0) != 0) return {y};
  // An empty box then has no samples, and OpenVINO divides by their number.
  const Expr sides = slice(l.input(1), 1, 2, 4) - slice(l.input(1), 1, 0, 2);
  return {where(unsqueeze(reduce(op::ReduceMin, sides, {1}, true) > 0, {2, 3}), y, 0)};
}

Exprs pool_regions(Lowering& l) {
  const Settings settings{{"output_size", l.attributes.get(attr::kPooledShape)},
                          {"output_roi", l.attributes.get(attr::kPooledShape)},
                          {"spatial_scale", l.node.get_or(attr::kSpatialScale, 1)},
                          {"method", "max"}};
  return {l.layer({"ROIPooling", 2}, l.inputs(), settings)};
}

}  // namespace

void add_image_lowerings(Lowerings& table) {
  table.add({
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
      {"MaxPool", max_pool},
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_pool<&op::ReduceMean>},
      {"GlobalMaxPool", global_pool<&op::ReduceMax>},
      {"Resize", resize},
      {"DepthToSpace SpaceToDepth", move_blocks},
      {"GridSample", grid_sample},
      {"LRN", local_response_norm},
      {"NonMaxSuppression", suppress},
      {"RoiAlign", align_regions},
      {"MaxRoiPool", pool_regions},
  });
}

}  // namespace cleave::openvino
