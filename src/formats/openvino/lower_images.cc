// Convolutions, pools, resampling and detection.
#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/openvino/lowering.h"

namespace cleave::openvino_format {
namespace {

Attributes padding(const Ints& pads, const char* mode) {
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  return {{"pads_begin", Ints(pads.begin(), middle)}, {"pads_end", Ints(middle, pads.end())}, {"auto_pad", mode}};
}

// Strides and padding.
Attributes window_of(const Lowering& l) {
  const Attribute strides{"strides", l.attributes.ints("strides")};
  if (l.attributes.has("pads")) return padding(l.attributes.ints("pads"), "explicit").with({strides});
  const std::string& mode = l.attributes.text("auto_pad");
  const Ints none(2 * l.attributes.ints("strides").size(), 0);
  return padding(none, mode == "SAME_UPPER"   ? "same_upper"
                       : mode == "SAME_LOWER" ? "same_lower"
                                              : "valid")
      .with({strides});
}

Values convolve(Lowering& l, std::string_view plain, std::string_view grouped, Attributes window) {
  const int64_t groups = l.attributes.integer("group");
  Value* weights = l.input(1);
  if (groups > 1) weights = l.reshape(weights, {groups, l.over(l.size(weights, 0), groups), l.sizes(weights, 1)});
  window.set({"dilations", l.attributes.ints("dilations")});
  Value* y = l.layer({groups > 1 ? grouped : plain}, {l.input(0), weights}, window);
  if (l.input(2) == nullptr) return {y};
  return {l.plus(y, l.unsqueeze(l.along_channels(l.input(2), l.input(1)->rank()), {0}))};
}

Values transposed_convolution(Lowering& l) {
  const Ints& kernel = l.attributes.ints("kernel_shape");
  const Ints& strides = l.attributes.ints("strides");
  const auto rank = std::ssize(kernel);
  Ints extra = l.attributes.has("output_padding") ? l.attributes.ints("output_padding") : Ints(rank, 0);
  Ints pads = l.attributes.has("pads") ? l.attributes.ints("pads") : Ints(2 * rank, 0);
  const bool has_target = l.attributes.has("output_shape");
  for (int64_t i = 0; i < rank && (has_target || !l.attributes.has("pads")); ++i) {
    const Dim size = l.input(0)->dim(i + 2);
    const Ints target = has_target ? l.attributes.ints("output_shape") : Ints{};
    if (has_target && std::ssize(target) < rank) fail("output_shape is {}", to_string(target));
    const Dim full = (size - 1) * strides[i] + extra[i] + Dim(kernel[i] - 1) * l.attributes.ints("dilations")[i] + 1;
    const auto excess = (full - (has_target ? Dim(target[target.size() - rank + i]) : size * strides[i])).constant();
    if (!excess) fail("output_shape needs fixed sizes");
    const int64_t total = std::max<int64_t>(*excess, 0);
    pads[i] = l.attributes.text("auto_pad") == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[rank + i] = total - pads[i];
    if (has_target) extra[i] += total - *excess;
  }
  const Attributes window = padding(pads, "explicit").with({{"strides", strides}, {"output_padding", extra}});
  return convolve(l, "ConvolutionBackpropData", "GroupConvolutionBackpropData", window);
}

Attributes pool_window(const Lowering& l) {
  return window_of(l).with({{"kernel", l.attributes.ints("kernel_shape")},
                            {"rounding_type", l.attributes.flag("ceil_mode") ? "ceil_torch" : "floor"}});
}

Values max_pool(Lowering& l) {
  if (l.attributes.flag("storage_order") && !l.node.uses_only_first_output()) fail("its indices are column-major");
  const Attributes settings =
      pool_window(l).with({{"dilations", l.attributes.ints("dilations")}, {"index_element_type", "i64"}, {"axis", 0}});
  const Layer kind{"MaxPool", l.attributes.flag("ceil_mode") ? 14 : 8};
  return l.layer_giving({l.result_type(), {DType::kI64, l.result_type().shape}}, kind, {l.input(0)}, settings);
}

Values average_pool(Lowering& l) {
  Attributes settings = pool_window(l).with({Lowering::truth("exclude-pad", !l.attributes.flag("count_include_pad"))});
  const Ints& dilations = l.attributes.ints("dilations");
  if (all_equal_to(dilations, 1))
    return {l.layer({"AvgPool", l.attributes.flag("ceil_mode") ? 14 : 1}, {l.input(0)}, settings)};
  return {l.layer({"AvgPool", 16}, {l.input(0)}, settings.with({{"dilations", dilations}}))};
}

template <const OpDef* kReduction>
Values global_pool(Lowering& l) {
  return {l.reduce(*kReduction, l.input(0), iota(2, l.input(0)->rank()), true)};
}

std::string interpolation_of(const Lowering& l, const Ints& axes) {
  const std::string& mode = l.attributes.text("mode");
  if (mode == "nearest") return mode;
  if (l.attributes.flag("antialias")) {
    const bool is_pillows = axes.size() <= 2 && l.attributes.flag("exclude_outside") &&
                            l.attributes.text("coordinate_transformation_mode").ends_with("half_pixel");
    if (!is_pillows) fail("OpenVINO antialiases only as Pillow does");
    return "bi" + mode + "_pillow";
  }
  if (mode == "cubic" && l.attributes.flag("exclude_outside")) fail("OpenVINO cannot exclude what lies outside");
  return mode == "cubic" ? mode : "linear_onnx";
}

Values resize(Lowering& l) {
  Value* x = l.input(0);
  const std::string& coordinates = l.attributes.text("coordinate_transformation_mode");
  if (is_among(coordinates, "tf_crop_and_resize half_pixel_symmetric")) fail("OpenVINO has no {}", coordinates);
  if (l.attributes.text("keep_aspect_ratio_policy") != "stretch") fail("OpenVINO cannot keep an aspect ratio");
  const bool by_sizes = l.input(3) != nullptr;
  Value* amounts = l.input(by_sizes ? 3 : 2);
  if (amounts == nullptr) fail("it has neither scales nor sizes");
  Ints axes = l.attributes.has("axes") ? l.attributes.ints("axes") : iota(0, x->rank());
  for (int64_t& axis : axes) axis = normalise_axis(axis, x->rank());
  // Its fast kernels take only the spatial axes.
  const auto is_unchanged = [&](int64_t axis) {
    if (!by_sizes && amounts->constant() != nullptr) return amounts->constant()->to_doubles().at(axis) == 1;
    return by_sizes && x->dim(axis) == l.node.output()->dim(axis);
  };
  if (x->rank() > 2 && axes == iota(0, x->rank()) && is_unchanged(0) && is_unchanged(1)) {
    axes = iota(2, x->rank());
    amounts = l.slice(amounts, 0, 2, INT64_MAX);
  }
  const Attributes settings{{"mode", interpolation_of(l, axes)},
                            {"shape_calculation_mode", by_sizes ? "sizes" : "scales"},
                            {"coordinate_transformation_mode", coordinates},
                            {"nearest_mode", l.attributes.text("nearest_mode")},
                            {"antialias", "false"},
                            {"pads_begin", Ints(x->rank(), 0)},
                            {"pads_end", Ints(x->rank(), 0)},
                            {"cube_coeff", l.attributes.real("cubic_coeff_a")}};
  return {l.layer({"Interpolate", 11}, {x, amounts, l.ints(axes)}, settings)};
}

Values move_blocks(Lowering& l) {
  const char* mode = l.text("mode", "DCR") == "DCR" ? "blocks_first" : "depth_first";
  return {
      l.layer({l.node.op().name}, {l.input(0)}, {{"block_size", l.attributes.integer("blocksize")}, {"mode", mode}})};
}

Values grid_sample(Lowering& l) {
  if (l.input(0)->rank() != 4) fail("OpenVINO samples only images of two axes");
  const std::string mode = l.text("mode", "linear");
  const Attributes settings{l.flag("align_corners", "align_corners"),
                            {"mode", mode == "nearest" ? mode : "bi" + mode},
                            {"padding_mode", l.text("padding_mode", "zeros")}};
  return {l.layer({"GridSample", 9}, l.node.inputs(), settings)};
}

Values local_response_norm(Lowering& l) {
  const Attributes settings{{"alpha", l.real("alpha", 1e-4F)},
                            {"beta", l.real("beta", 0.75F)},
                            {"bias", l.real("bias", 1)},
                            {"size", l.attributes.integer("size")}};
  return {l.layer({"LRN"}, {l.input(0), l.ints({1})}, settings)};
}

Values suppress(Lowering& l) {
  const auto scalar_or = [&](size_t index, DType dtype, double fallback) {
    return l.as_scalar(l.input_or(index, l.scalar(dtype, fallback)));
  };
  // OpenVINO also suppresses at an overlap that equals the threshold.
  Value* overlap = scalar_or(3, DType::kF32, 0);
  if (const auto known = single_element(l.input_or(3, overlap))) {
    overlap = l.scalar(DType::kF32,
                       std::max(std::nextafter(static_cast<float>(*known), 2.0F), std::numeric_limits<float>::min()));
  }
  const Values inputs{l.input(0), l.input(1), scalar_or(2, DType::kI64, 0), overlap,
                      scalar_or(4, DType::kF32, std::numeric_limits<float>::lowest())};
  const Attributes settings{{"box_encoding", l.integer("center_point_box", 0) != 0 ? "center" : "corner"},
                            {"sort_result_descending", "false"},
                            {"output_type", "i64"}};
  const Types types{l.result_type(), {DType::kF32, l.result_type().shape}, {DType::kI64, Shape{1}}};
  return {l.layer_giving(types, {"NonMaxSuppression", 9}, inputs, settings).front()};
}

Values align_regions(Lowering& l) {
  if (l.text("mode", "avg") != "avg") fail("OpenVINO takes the maximum in another way");
  const bool has_half_pixels = l.text("coordinate_transformation_mode", "half_pixel") == "half_pixel";
  const Attributes settings{{"pooled_h", l.integer("output_height", 1)},
                            {"pooled_w", l.integer("output_width", 1)},
                            {"sampling_ratio", l.integer("sampling_ratio", 0)},
                            {"spatial_scale", l.real("spatial_scale", 1)},
                            {"mode", "avg"},
                            {"aligned_mode", has_half_pixels ? "half_pixel_for_nn" : "asymmetric"}};
  Value* y = l.layer({"ROIAlign", 9}, l.node.inputs(), settings);
  if (!has_half_pixels || l.integer("sampling_ratio", 0) != 0) return {y};
  // An empty box then has no samples, and OpenVINO divides by their number.
  Value* sides = l.minus(l.slice(l.input(1), 1, 2, 4), l.slice(l.input(1), 1, 0, 2));
  return {l.where(l.unsqueeze(l.apply(op::Greater, l.reduce(op::ReduceMin, sides, {1}, true), 0), {2, 3}), y, 0)};
}

Values pool_regions(Lowering& l) {
  const Attributes settings{{"output_size", l.attributes.ints("pooled_shape")},
                            {"output_roi", l.attributes.ints("pooled_shape")},
                            {"spatial_scale", l.real("spatial_scale", 1)},
                            {"method", "max"}};
  return {l.layer({"ROIPooling", 2}, l.node.inputs(), settings)};
}

}  // namespace

void add_image_lowerings(Lowerings& table) {
  table.add({
      {"Conv", [](Lowering& l) { return convolve(l, "Convolution", "GroupConvolution", window_of(l)); }},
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

}  // namespace cleave::openvino_format
