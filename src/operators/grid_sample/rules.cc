// ONNX Runtime takes one point at a time, and shares out only the channels. Optical flow samples one or a few.
#include <algorithm>

#include "operators/grid_sample/grid_sample.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

namespace stored = abi::grid_sample;

// GridSample<linear>(x, grid)  =>  ai.cleave.GridSample(x, grid)
Outcome lower_grid_sample(const Node& root, Patch& patch) {
  constexpr int64_t kMostChannels = 16;
  // A free size is left to the kernel's own check.
  constexpr int64_t kLongestSide = 1 << 15;
  const Value& x = *root.input(0);
  for (const Value* input : root.inputs()) {
    if (input->dtype() != DType::kF32 || !input->has_rank(4)) return decline("{} is not f32 of rank 4", input->type());
  }
  const std::string mode = root.get_or(attr::kMode, "linear");
  const std::string padding = root.get_or(attr::kPaddingMode, "zeros");
  if (mode != "linear" || std::ranges::count(stored::kPaddingModes, padding) == 0)
    return decline("there is no kernel for {} with {}", mode, padding);
  if (std::max(x.dim(2).lower_bound(), x.dim(3).lower_bound()) > kLongestSide) return decline("the image is too large");
  if (!provably_less_equal(x.dim(1), kMostChannels)) return decline("the runtime is as fast with many channels");
  const Attributes settings{{stored::kAlignCorners, root.get_or(attr::kAlignCorners, false)},
                            {stored::kPaddingMode, padding}};
  return patch.replace(root, patch.add(op::BilinearGridSample, root.inputs(), settings));
}

}  // namespace

Rules grid_sample_kernel_rules() {
  return {{"lower-grid-sample",
           "a bilinear GridSample runs on a kernel",
           {&op::GridSample},
           lower_grid_sample,
           RuleKind::kLowering}};
}

}  // namespace cleave
