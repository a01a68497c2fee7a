// Pools and nearest upsampling join a channels-last region.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "operators/resampling/resampling.h"
#include "targets/cpu/regions.h"

namespace cleave {
namespace {

// ceil_mode changes nothing if the last window ends where the padded input does.
bool may_round_up(const Node& pool) {
  if (!pool.get(attr::kCeilMode)) return false;
  if (!pool.has(attr::kPads)) return true;
  const Attributes window = explicit_window(pool);
  const Ints& kernel = window.get(attr::kKernelShape);
  const Ints& pads = window.get(attr::kPads);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t span = (kernel[axis] - 1) * window.get(attr::kDilations)[axis] + 1;
    const int64_t after = pads[kernel.size() + axis];
    const Dim room = pool.input(0)->dim(static_cast<int64_t>(axis) + 2) + pads[axis] + after - span;
    // It also drops a window that starts in the padding.
    if (after >= span || room.lower_bound() < 0 || !exact_div(room, window.get(attr::kStrides)[axis])) return true;
  }
  return false;
}

Outcome lower_pool(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  if (!root.uses_only_first_output()) return decline("the indices are used");
  const Attributes& attributes = root.attributes();
  Attributes settings{{attr::kMode, is_one_of(root, {&op::MaxPool, &op::GlobalMaxPool}) ? "max" : "average"}};
  if (attributes.has(attr::kKernelShape)) {
    const bool rounds_up = may_round_up(root);
    const bool counts_padding = root.is(op::AveragePool) && attributes.get(attr::kCountIncludePad);
    if (rounds_up && (counts_padding || !attributes.has(attr::kPads)))
      return decline("runtimes disagree on this use of ceil_mode");
    settings = settings.with(explicit_window(root))
                   .with({{attr::kCeilMode, rounds_up}, {attr::kCountIncludePad, counts_padding}});
  }
  return replace_in_region(root, patch, op::Pool, {}, settings);
}

// For each axis, the whole number by which a Resize provably scales it.
std::optional<Ints> whole_factors(const Node& resize) {
  constexpr int64_t kLargestFactor = 64;
  // The scales count, not only the sizes that they lead to: 2.1 takes 3 to 6 as well.
  if (resize.input(3) == nullptr) {
    const Tensor* scales = resize.input(2) != nullptr ? resize.input(2)->constant() : nullptr;
    const auto is_whole = [](double scale) { return scale == std::floor(scale); };
    if (scales == nullptr || !std::ranges::all_of(scales->to_doubles(), is_whole)) return std::nullopt;
  }
  Ints factors;
  for (int64_t axis = 0; axis < resize.input(0)->rank(); ++axis) {
    const auto ratio = exact_div(resize.output()->dim(axis), resize.input(0)->dim(axis));
    const int64_t factor = ratio ? ratio->constant().value_or(0) : 0;
    if (factor < 1 || factor > kLargestFactor) return std::nullopt;
    factors.push_back(factor);
  }
  return factors;
}

// Whether output i reads input floor(i / factor).
bool repeats_pixels(const Attributes& attributes, int64_t factor) {
  const std::string& coordinates = attributes.get(attr::kCoordinateTransformationMode);
  const std::string& rounding = attributes.get(attr::kNearestMode);
  if (coordinates == "asymmetric") return rounding == "floor" || (rounding == "round_prefer_floor" && factor <= 2);
  return (coordinates == "half_pixel" || coordinates == "pytorch_half_pixel") && rounding.starts_with("round");
}

Outcome lower_resize(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  if (root.get(attr::kMode) != "nearest") return decline("only the nearest mode has a kernel");
  if (root.input(0)->has_rank(5)) return decline("it has three spatial axes");
  const auto factors = whole_factors(root);
  if (!factors || (*factors)[0] != 1 || (*factors)[1] != 1)
    return decline("it must scale only the spatial axes, by whole numbers");
  if (!repeats_pixels(root.attributes(), std::ranges::max(*factors)))
    return decline("its coordinates do not just repeat pixels");
  return replace_in_region(root, patch, op::NearestUpsample, {},
                           {{abi::upsample::kFactors, Ints(factors->begin() + 2, factors->end())}});
}

}  // namespace

Rules resampling_kernel_rules() {
  return {{"lower-pool",
           "a pool joins a channels-last region",
           {&op::MaxPool, &op::AveragePool, &op::GlobalMaxPool, &op::GlobalAveragePool},
           lower_pool,
           RuleKind::kLowering},
          {"lower-resize",
           "a Resize that repeats pixels joins a channels-last region",
           {&op::Resize},
           lower_resize,
           RuleKind::kLowering}};
}

}  // namespace cleave
