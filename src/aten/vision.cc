// Sampling at computed places, and torchvision's operators.
#include "aten/vision.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "aten/families.h"

namespace cleave::aten {
namespace {

Expr grid_sample(const Call& c) {
  constexpr std::array kModes{"linear", "nearest", "cubic"};
  constexpr std::array kPaddings{"zeros", "border", "reflection"};
  const auto chosen = [&](const auto& names, std::string_view parameter) {
    const int64_t number = c.integer(parameter);
    if (number < 0 || number >= std::ssize(names)) fail("its {} is {}", parameter, number);
    return names[number];
  };
  return emit("GridSample", {c.self(), c["grid"]},
              {{attr::kMode, chosen(kModes, "interpolation_mode")},
               {attr::kPaddingMode, chosen(kPaddings, "padding_mode")},
               {attr::kAlignCorners, c.flag("align_corners")}});
}

Expr affine_grid(const Call& c) {
  const Expr theta = c["theta"];
  const Exprs all_sizes = c.numbers("size");
  if (all_sizes.size() < 4) fail("its size has {} axes", all_sizes.size());
  const Exprs sizes(all_sizes.begin() + 2, all_sizes.end());
  const auto rank = std::ssize(sizes);
  Exprs coordinates;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Expr span = c.flag("align_corners") ? maximum(sizes[axis] - 1, 1) : sizes[axis];
    const Expr centred = (arange(sizes[axis]) * 2 + 1 - sizes[axis]).to(theta.dtype());
    coordinates.push_back(along(centred / span, axis, rank));
  }
  coordinates.push_back(Expr(1).to(theta.dtype()));
  const Expr points = flatten(stack(broadcast_together(coordinates), -1), 0, -2);
  return reshape(matmul(points, transpose(theta, 1, 2)), Exprs{theta.size(0)} + sizes + Exprs{rank});
}

Expr torchvision_roi_align(const Call& c) {
  const Expr rois = c["rois"];
  return roi_align(c.self(), slice(rois, 1, 1, 5), take(rois, 1, 0),
                   {c.integer("pooled_height"), c.integer("pooled_width"), c.real("spatial_scale"),
                    c.integer("sampling_ratio"), c.flag("aligned")});
}

Expr non_maximum_suppression(const Call& c) {
  const Expr boxes = unsqueeze(c["dets"].to(DType::kF32), 0);
  const Expr scores = unsqueeze(unsqueeze(c["scores"].to(DType::kF32), 0), 0);
  const Expr threshold = unsqueeze(c["iou_threshold"].to(DType::kF32), 0);
  return take(emit("NonMaxSuppression", {boxes, scores, pack({INT32_MAX}), threshold}), 1, 2);
}

Expr deform_conv2d(const Call& c) {
  const auto pair = [&](const std::string& name) { return Ints{c.integer(name + "_h"), c.integer(name + "_w")}; };
  return deformable_convolution(
      c.self(), c["weight"], c["bias"], c["offset"], c.flag("use_mask") ? c["mask"] : Expr(),
      {pair("stride"), pair("pad"), pair("dilation"), c.integer("groups"), c.integer("offset_groups")});
}

}  // namespace

Expr roi_align(Expr x, Expr boxes, Expr images, const RoiAlignment& settings) {
  return emit("RoiAlign", {x, boxes.to(x.dtype()), images.to(DType::kI64)},
              {{attr::kOutputHeight, settings.height},
               {attr::kOutputWidth, settings.width},
               {attr::kSpatialScale, settings.scale},
               {attr::kSamplingRatio, std::max<int64_t>(settings.samples, 0)},
               {attr::kCoordinateTransformationMode, settings.aligned ? "half_pixel" : "output_half_pixel"}});
}

// GridSample fetches every kernel element's input, and a 1x1 convolution weighs them. Few runtimes have DeformConv.
Expr deformable_convolution(Expr x, Expr weight, Expr bias, Expr offsets, Expr mask, const Deformation& settings) {
  const Expr planes = x.size(0) * settings.offset_groups;
  const Exprs kernel = weight.sizes(2, 4);
  const Exprs result = offsets.sizes(2, 4);
  const Expr shifts = reshape(offsets, Exprs{planes} + kernel + Exprs{2} + result);
  Exprs grid;
  for (const int64_t axis : {1, 0}) {
    const Expr taps = along(arange(kernel[axis]) * settings.dilations[axis], axis, 4);
    const Expr starts = along(arange(result[axis]) * settings.strides[axis] - settings.padding[axis], axis + 2, 4);
    const Expr place = take(shifts, 3, axis) + (taps + starts);
    grid.push_back(flatten((place * 2 + 1) / x.size(axis + 2) - 1, 1, 3));
  }
  const Expr grouped = reshape(x, Exprs{planes, floor_divide(x.size(1), settings.offset_groups)} + x.sizes(2, 4));
  Expr samples = emit("GridSample", {grouped, stack(grid, -1)});
  if (mask) samples = samples * reshape(mask, {planes, 1, product_of(kernel) * result[0], result[1]});
  const Expr columns = reshape(samples, Exprs{x.size(0), x.size(1) * product_of(kernel)} + result);
  const Expr pointwise = reshape(weight, {weight.size(0), product_of(weight.sizes(1, 4)), 1, 1});
  return emit(op::Conv, {columns, pointwise, bias}, {{attr::kGroup, settings.groups}});
}

Lowerings vision_lowerings() {
  return {
      {"grid_sampler grid_sampler_2d grid_sampler_3d(self, grid, interpolation_mode, padding_mode, align_corners)",
       grid_sample},
      {"affine_grid_generator(theta, size, align_corners)", affine_grid},
      {"torchvision::roi_align(self, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned=False)",
       torchvision_roi_align},
      {"torchvision::nms(dets, scores, iou_threshold)", non_maximum_suppression},
      {"torchvision::deform_conv2d(self, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w, dilation_h, "
       "dilation_w, groups, offset_groups, use_mask)",
       deform_conv2d},
  };
}

}  // namespace cleave::aten
