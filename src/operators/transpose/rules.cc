// The Transposes that nothing could remove run on their kernel.
#include <algorithm>

#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "analysis/short_steps.h"
#include "analysis/view.h"
#include "operators/transpose/transpose.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

// Transpose(x) that moves only axes of size 1  =>  Reshape(x), which need not copy
Outcome use_reshape_for_transpose(const Node& root, Patch& patch) {
  if (!root.has(attr::kPerm) || !only_reshapes(root)) return no_match();
  Value* reshaped = add_reshape(patch, root.input(0), root.output()->shape());
  return reshaped != nullptr ? patch.replace(root, reshaped) : decline("its shape would have to be computed");
}

// Transpose(x)  =>  ai.cleave.Transpose(x)
template <bool kIsInChain>
Outcome lower_transpose(const Node& root, Patch& patch) {
  constexpr double kFewestElements = kIsInChain ? 0 : 8192;
  Value* x = root.input(0);
  if (!x->has_shape() || !root.has(attr::kPerm) || (kIsInChain && !comes_from_kernel(x))) return no_match();
  if (x->dtype() != DType::kF32) return decline("there is no kernel for {}", x->dtype());
  if (x->rank() > abi::transpose::kMostAxes) return decline("it has more than {} axes", abi::transpose::kMostAxes);
  if (typical_count(x->shape()) < kFewestElements) return decline("it is too small to gain");
  const auto is_product = [](const Use& use) { return is_one_of(*use.user, {&op::MatMul, &op::Gemm}); };
  if (x->constant() != nullptr || is_dequantised(x) || std::ranges::any_of(root.output()->uses(), is_product))
    return decline("the runtime may fold it into its neighbour");
  return patch.replace(root, patch.add(op::TiledTranspose, {x}, {{abi::transpose::kPerm, root.get(attr::kPerm)}}));
}

}  // namespace

Rules transpose_kernel_rules() {
  return {{"use-reshape-for-transpose",
           "a Transpose that moves only axes of size 1 is a Reshape",
           {&op::Transpose},
           use_reshape_for_transpose,
           RuleKind::kLowering},
          {"lower-transpose",
           "a large Transpose runs on all threads",
           {&op::Transpose},
           lower_transpose<false>,
           RuleKind::kLowering}};
}

Rules small_transpose_rules() {
  return {{"lower-small-transpose",
           "in a small network, any Transpose runs on a kernel so that a Chain goes on",
           {&op::Transpose},
           lower_transpose<true>,
           RuleKind::kLowering}};
}

}  // namespace cleave
