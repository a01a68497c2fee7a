// A Resize of the spatial axes joins a channels-last region.
#include <algorithm>

#include "analysis/view.h"
#include "operators/resize/resize.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "targets/cpu/regions.h"

namespace cleave {
namespace {

namespace stored = abi::resample;

std::string why_no_kernel(const Node& resize) {
  const std::string& mode = resize.get(attr::kMode);
  const std::string& coordinates = resize.get(attr::kCoordinateTransformationMode);
  if (std::ranges::count(stored::kModes, mode) == 0 || std::ranges::count(stored::kCoordinateModes, coordinates) == 0 ||
      std::ranges::count(stored::kNearestModes, resize.get(attr::kNearestMode)) == 0) {
    return format("there is no kernel for {} with {}", mode, coordinates);
  }
  if (resize.get(attr::kAntialias)) return "there is no kernel for antialiasing";
  if (resize.get(attr::kKeepAspectRatioPolicy) != "stretch") return "it keeps the aspect ratio";
  const int64_t rank = resize.input(0)->rank();
  if (mode == "cubic" && rank != 4) return "runtimes have the cubic mode only for two axes";
  Ints axes = resize.get_or(attr::kAxes, iota(0, rank));
  for (int64_t& axis : axes) axis = normalise_axis(axis, rank);
  if (axes != iota(0, rank) && axes != iota(2, rank)) return "its axes are neither all nor the spatial ones, in order";
  return "";
}

// Resize(x)  =>  Transpose(Resample(Transpose(x)))
Outcome lower_interpolation(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  if (const std::string reason = why_no_kernel(root); !reason.empty()) return decline("{}", reason);
  const Value* x = root.input(0);
  const Value* result = root.output();
  Attributes settings{{stored::kMode, root.get(attr::kMode)},
                      {stored::kCoordinates, root.get(attr::kCoordinateTransformationMode)},
                      {stored::kNearestMode, root.get(attr::kNearestMode)},
                      {stored::kCubicCoefficient, root.get(attr::kCubicCoeffA)},
                      {stored::kExcludeOutside, root.get(attr::kExcludeOutside)}};
  bool keeps_leading_axes = result->dim(0) == x->dim(0) && result->dim(1) == x->dim(1);
  if (root.input(3) == nullptr) {
    const Tensor* given = root.input(2) != nullptr ? root.input(2)->constant() : nullptr;
    if (given == nullptr || given->count() < x->rank() - 2) return decline("its scales are not constant");
    const std::vector<double> scales = given->to_doubles();
    const auto spatial = scales.end() - (x->rank() - 2);
    keeps_leading_axes = std::all_of(scales.begin(), spatial, [](double scale) { return scale == 1; });
    settings.set({stored::kScales, abi::Reals(spatial, scales.end())});
  }
  if (!keeps_leading_axes) return decline("it may change the batch or the channels");
  return replace_in_region(root, patch, op::Resample, {root.input(3)}, settings);
}

// Each free size counts as kTypicalSize, also within an expression such as H / 8.
int64_t typical_pixels(const Value& image) {
  const Dim pixels = image.dim(1) * image.dim(2);
  return pixels.substitute([](Dim /*symbol*/) { return Dim(kTypicalSize); }).constant().value_or(0);
}

// Its attributes without those of the epilogue.
Attributes sampling_of(const Node& resample) {
  Attributes settings{{stored::kMode, resample.get(stored::kMode)},
                      {stored::kCoordinates, resample.get(stored::kCoordinates)},
                      {stored::kNearestMode, resample.get(stored::kNearestMode)},
                      {stored::kCubicCoefficient, resample.get(stored::kCubicCoefficient)},
                      {stored::kExcludeOutside, resample.get(stored::kExcludeOutside)}};
  if (resample.has(stored::kScales)) settings.set({stored::kScales, resample.get(stored::kScales)});
  return settings;
}

// Transpose(Resample(x))  =>  ResamplePlanes(Transpose(x))
Outcome resample_planes(const Node& root, Patch& patch) {
  constexpr int64_t kLeastGrowth = 8;
  const Node* resample = root.input(0)->produced_by(op::Resample);
  if (resample == nullptr || root.get_or(attr::kPerm, {}) != to_channels_first(4) ||
      !have_shapes({resample->input(0), resample->output()})) {
    return no_match();
  }
  const Expr x(patch, resample->input(0));
  if (resample->inputs().size() > stored::kSizes.index + 1 || has_activation(*resample) || has_program(*resample))
    return decline("{} has an epilogue", resample->describe());
  if (typical_pixels(*resample->output()) / kLeastGrowth < typical_pixels(*x))
    return decline("it may not enlarge the image enough to gain");

  patch.consume(*resample);
  Values inputs = resample->inputs();
  inputs[0] = transpose(x, to_channels_first(4));
  NodeSpec spec(op::ResamplePlanes, inputs, sampling_of(*resample));
  spec.declared = {root.output()->type()};
  return patch.replace(root, patch.add_node(std::move(spec)).output());
}

}  // namespace

Rules plane_resize_rules() {
  return {{"resample-planes",
           "an image that leaves a channels-last region is transposed before it is enlarged",
           {&op::Transpose},
           resample_planes,
           RuleKind::kLowering}};
}

Rules resize_rules() {
  return {{"lower-interpolation",
           "any other Resize of the spatial axes joins a channels-last region",
           {&op::Resize},
           lower_interpolation,
           RuleKind::kLowering}};
}

}  // namespace cleave
