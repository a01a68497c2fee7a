// A gated feed-forward layer that cannot be BiasSplitGelu.
#include "analysis/pieces.h"
#include "targets/contrib/transformers.h"
#include "targets/webgpu/webgpu.h"
#include "tensor/recipes.h"

namespace cleave::webgpu {
namespace {

// a, b = Split(x @ [A B] + bias);  a * Gelu(b)  =>  (x @ A + its bias) * Gelu(x @ B + its bias)
// Nothing is copied apart then, and the runtime makes one kernel of the Gelu and its bias.
Outcome split_gated_product(const Node& root, Patch& patch) {
  m::Any first, second;
  m::Op gelu{op::Gelu};
  if (!patch.match(root, m::Mul(first, gelu(second))) || !root.output()->has_rank(3)) return no_match();
  const auto value = piece_of(first, 2);
  const auto gate = piece_of(second, 2);
  if (!value || !gate || value->whole != gate->whole) return no_match();
  const auto projection = contrib::shared_projection_of(value->whole);
  if (!projection) return decline("the halves do not come from one product");

  patch.consume(*value->whole->producer());
  const auto add_part = [&](const Piece& piece) {
    if (!piece.begin.is_constant() || !piece.end.is_constant()) throw_decline("the halves have no fixed bounds");
    return contrib::add_projection(patch, *projection, [&](const Tensor& weights) {
      return sliced(weights, weights.rank() - 1, piece.begin.value(), piece.end.value());
    });
  };
  Value* gated = patch.add_like(*gelu, {add_part(*gate)}).output();
  return patch.replace(root, patch.add(op::Mul, {add_part(*value), gated}));
}

}  // namespace

Rules gate_rules() {
  return {{"split-gated-product",
           "for webgpu, the halves of a gated Gelu come from two products",
           {&op::Mul},
           split_gated_product,
           RuleKind::kLowering}};
}

}  // namespace cleave::webgpu
