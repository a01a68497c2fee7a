// A rotary embedding runs on its kernel.
#include "operators/rotary/rotary.h"
#include "ops/attention.h"
#include "rewrite/rule.h"
#include "targets/cpu/projections.h"

namespace cleave {
namespace {

// Rotary(Split(packed))  =>  ai.cleave.Rotary(packed)
Outcome lower_rotary(const Node& root, Patch& patch) {
  if (root.output()->dtype() != DType::kF32) return decline("it computes in {}, not f32", root.output()->dtype());
  const Columns x = in_place(root.input(0));
  const int64_t heads = root.get(attr::kHeads);
  const Attributes attributes{
      {attr::kHeads, heads}, {abi::kHeadSize, head_size_of(*root.input(0), heads)}, {abi::kOffsets, Ints{x.offset}}};
  return patch.replace(root, patch.add(op::PackedRotary, {x.tensor, root.input(1), root.input(2)}, attributes));
}

}  // namespace

Rules rotary_kernel_rules() {
  return {{"lower-rotary", "a rotary embedding runs on its kernel", {&op::Rotary}, lower_rotary, RuleKind::kLowering}};
}

}  // namespace cleave
