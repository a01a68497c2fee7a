// int64 as int32, where the range allows it and the HTP would refuse the wider type.
#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

Value* cast(Patch& patch, Value* x, DType type) { return patch.add(op::Cast, {x}, {{attr::kTo, type}}); }

Value* narrowed(Patch& patch, Value* x) {
  const Node* widening = x->produced_by(op::Cast);
  return widening != nullptr && widening->input(0)->dtype() == DType::kI32 ? widening->input(0)
                                                                           : cast(patch, x, DType::kI32);
}

// Cast(x) or Transpose(x) in int64  =>  the same in int32, and a Cast
Outcome narrow_int64(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (root.output()->dtype() != DType::kI64 || x->dtype() == DType::kI32 || x->constant() != nullptr) return no_match();
  if (!IntegerRanges().fits_32_bits(*root.output())) return decline("its values may not fit in 32 bits");
  Value* narrow = root.is(op::Cast) ? cast(patch, x, DType::kI32) : patch.add_like(root, {narrowed(patch, x)}).output();
  return patch.replace(root, cast(patch, narrow, DType::kI64));
}

}  // namespace

Rules integer_rules() {
  return {{"narrow-int64",
           "htp: int64 is int32 where its range allows",
           {&op::Cast, &op::Transpose},
           narrow_int64,
           RuleKind::kLowering}};
}

}  // namespace cleave::htp
