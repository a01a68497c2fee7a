// `--precision fp16`: converts what measurement and meaning allow.
#pragma once

#include <functional>

#include "cleave/compile.h"
#include "passes/fp16/ranges.h"
#include "rewrite/rewriter.h"

namespace cleave {

struct Fp16Options {
  // Runs the meter on the inputs to measure with.
  std::function<void(RangeMeter&)> measure;
  std::function<bool(const Node&)> keeps_fp32;
};

// Inputs and outputs keep their types. Returns the nodes that stay in fp32, each with its reason.
std::vector<KeptInFp32> convert_to_fp16(Rewriter& rewriter, Executor& executor, const Fp16Options& options);

// Its rules, for listing them.
Rules fp16_rules();

// Makes each fp16 node compute in fp32 and round its results, as a GPU's kernels do. ONNX Runtime's CPU provider would
// widen whole chains, and so hide an overflow.
void round_after_each_fp16_node(Rewriter& rewriter);

}  // namespace cleave
