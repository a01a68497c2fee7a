// The provider's Gelu kernels refuse a tensor of rank 0.
#include "ops/expr/tensors.h"
#include "targets/cuda/families.h"

namespace cleave::cuda {
namespace {

// Gelu(a scalar)  =>  Squeeze(Gelu(Unsqueeze(the scalar)))
Outcome give_gelu_an_axis(const Node& root, Patch& patch) {
  if (!root.input(0)->has_rank(0)) return no_match();
  const Expr vector = unsqueeze({patch, root.input(0)}, {0});
  return patch.replace(root, squeeze({patch, patch.add_like(root, {vector}).output()}, {0}));
}

}  // namespace

Rules scalar_rules() {
  return {{"give-gelu-an-axis",
           "for cuda, the Gelu of a scalar works on a vector",
           {&op::Gelu},
           give_gelu_an_axis,
           RuleKind::kLowering}};
}

}  // namespace cleave::cuda
