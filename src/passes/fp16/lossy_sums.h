// For a device that adds up in fp16: which sums must stay in fp32 for the answers to hold.
#pragma once

#include "passes/fp16/needs.h"

namespace cleave {

// Such a layer could compute in fp16 but for its sums, so its weights may still be stored in that type.
inline constexpr std::string_view kLossySums = "its sums would lose too much in fp16";

// A sample, and the graph's answers to it in float32.
struct ExactRun {
  std::map<std::string, Tensor> inputs;
  std::vector<std::vector<Tensor>> outputs;
};

// Adds to `reasons` the long reductions, the products whose partial sums would overflow, and as few other products as
// bring the error on the samples well within what verification allows. `ranges` has run on the samples.
void keep_lossy_sums_in_fp32(const Graph& graph, Executor& executor, const RangeMeter& ranges,
                             const std::vector<ExactRun>& runs, Reasons& reasons);

}  // namespace cleave
