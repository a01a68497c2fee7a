// A Resize of the spatial axes joins a channels-last region.
#include <algorithm>

#include "operators/resize/resize.h"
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

}  // namespace

Rules resize_rules() {
  return {{"lower-interpolation",
           "any other Resize of the spatial axes joins a channels-last region",
           {&op::Resize},
           lower_interpolation,
           RuleKind::kLowering}};
}

}  // namespace cleave
