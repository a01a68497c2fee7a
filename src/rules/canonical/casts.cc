// Chains of Casts.
#include "analysis/operands.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// The binary digits that a type holds exactly.
int precision_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return 1;
    case DType::kBF16:
      return 8;
    case DType::kF16:
      return 11;
    case DType::kF32:
      return 24;
    case DType::kF64:
      return 53;
    default:
      return bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  }
}

bool holds_every_value(DType wide, DType narrow) {
  if (wide == narrow) return true;
  if (is_float(narrow)) return is_float(wide) && bit_width(wide) > bit_width(narrow);
  const bool keeps_sign = !is_signed_integer(narrow) || is_signed_integer(wide) || is_float(wide);
  return keeps_sign && precision_of(wide) >= precision_of(narrow);
}

// Cast(Cast(x)), where the first loses nothing  =>  Cast(x), or x. A node that moves elements may stand between them.
Outcome merge_casts(const Node& root, Patch& patch) {
  const Node* mover = root.input(0)->producer();
  if (mover != nullptr && !mover->has(kReshapes) && !is_one_of(*mover, {&op::Slice, &op::Gather})) mover = nullptr;
  const Node* inner = (mover != nullptr ? mover : &root)->input(0)->produced_by(op::Cast);
  if (inner == nullptr) return no_match();
  Value* x = inner->input(0);
  const DType from = x->dtype();
  const DType middle = inner->output()->dtype();
  const DType to = root.output()->dtype();
  if (!is_numeric(from) || !is_numeric(middle) || !is_numeric(to)) return no_match();
  if (!holds_every_value(middle, from)) return decline("{} does not hold every {}", middle, from);
  if (is_float(middle) && !is_float(from) && is_integer(to) && !holds_every_value(to, from)) {
    return decline("an integer that is too large for {} wraps, and a float need not", to);
  }
  if (mover != nullptr) {
    patch.consume(*mover);
    Values inputs = mover->inputs();
    inputs[0] = x;
    x = patch.add_like(*mover, inputs).output();
  }
  return patch.replace(root, from == to ? x : patch.add_like(root, {x}).output());
}

// CastLike(x, y)  =>  Cast(x), which frees y
Outcome use_plain_cast(const Node& root, Patch& patch) {
  const Values cast = root.op().decompose(root, patch);
  return cast.empty() ? decline("the type is unknown") : patch.replace(root, cast);
}

}  // namespace

Rules cast_rules() {
  return {
      {"merge-casts", "a Cast that loses nothing joins the next", {&op::Cast}, merge_casts},
      {"use-plain-cast", "a CastLike to a known type is a Cast", {&op::CastLike}, use_plain_cast},
  };
}

}  // namespace cleave
