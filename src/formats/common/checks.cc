#include "formats/common/checks.h"

#include <algorithm>
#include <cmath>

#include "analysis/view.h"
#include "formats/common/emitter.h"

namespace cleave {
namespace {

// Only to compare outputs with each other.
double cost_of_copying(const Value* value) {
  if (!is_numeric(value->dtype())) return HUGE_VAL;
  if (!value->has_shape()) return 0x1p63;
  return typical_count(value->shape());
}

}  // namespace

void Checks::require(Value* condition, const std::string& message) {
  if (const auto known = known_ints(condition); known && !contains(*known, 0)) return;
  Emitter e(graph_, std::make_shared<Origin>(Origin{"check: " + message, "Assert"}));
  Expr fails = ~Expr(e, condition);
  if (cost_of_copying(fails) != 1) {
    fails = emit(e, op::ReduceSum, {fails.to(DType::kF32)}, {{attr::kKeepdims, false}}) > 0;
  }
  const Expr table = constant(e, Tensor::filled(DType::kF32, {1}, 1));
  const Expr one = apply(op::GatherElements, table, reshape(fails.to(DType::kI64), {1}));
  one_ = one_ == nullptr ? one : minimum(one_, one);
}

bool is_check(const Node& node) {
  if (!node.is(op::GatherElements) || node.input(0)->dtype() != DType::kF32 || single_element(node.input(0)) != 1)
    return false;
  const Value* index = node.input(1);
  if (index->dtype() != DType::kI64 || index->type().shape != Shape{1}) return false;
  while (index->producer() != nullptr && (index->producer()->has(kReshapes) || index->producer()->is(op::Cast))) {
    index = index->producer()->input(0);
  }
  return index->dtype() == DType::kBool;
}

void Checks::attach() {
  if (one_ == nullptr) return;
  const Values& outputs = graph_.outputs();
  const auto smallest = std::ranges::min_element(outputs, {}, cost_of_copying);
  if (smallest == outputs.end() || !is_numeric((*smallest)->dtype())) fail("it has checks, but no numeric output");
  Emitter e(graph_, std::make_shared<Origin>(Origin{"checks", "Assert"}));
  const DType dtype = (*smallest)->dtype();
  const Expr one = as_scalar(Expr(e, one_)).to(dtype);
  const Expr checked = apply(dtype == DType::kBool ? op::And : op::Mul, *smallest, one);
  Graph::set_input(graph_.return_node(), smallest - outputs.begin(), checked);
  one_ = nullptr;
}

}  // namespace cleave
