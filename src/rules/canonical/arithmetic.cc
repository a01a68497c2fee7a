// Arithmetic and logic: neutral operands, and one spelling for each expression.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// Add(c, x)  =>  Add(x, c)
Outcome move_constant_right(const Node& root, Patch& patch) {
  if (root.input(0)->constant() == nullptr || root.input(1)->constant() != nullptr) return no_match();
  return patch.replace(root, patch.add_like(root, {root.input(1), root.input(0)}).output());
}

bool is_uniform(const Value* value) {
  const Tensor* tensor = value->constant();
  if (tensor == nullptr || tensor->count() == 0 || !tensor->is_small() || !is_numeric(tensor->dtype())) return false;
  const Bytes bytes = tensor->bytes();
  const size_t width = bit_width(tensor->dtype()) / 8;
  return bytes.text().substr(width) == bytes.text().substr(0, bytes.size() - width);
}

// Mul(x, [c, c, c]), where the constant does not widen x  =>  Mul(x, c)
Outcome use_scalar_constant(const Node& root, Patch& patch) {
  for (const size_t index : {0, 1}) {
    const Value* operand = root.input(index);
    if (operand->has_rank(0) || !is_uniform(operand) || !does_not_widen(operand, root.input(1 - index))) continue;
    const Bytes first = operand->constant()->bytes().slice(0, bit_width(operand->dtype()) / 8);
    Values operands = root.inputs();
    operands[index] = patch.constant(Tensor(operand->dtype(), {}, first));
    return patch.replace(root, patch.add_like(root, operands).output());
  }
  return no_match();
}

// -0 + 0 is 0, which a division by the sum shows. Follows the value for as long as a zero would keep its sign.
bool sign_of_zero_is_observed(const Value* value) {
  constexpr size_t kMostFollowed = 32;
  std::vector<const Value*> followed{value};
  for (size_t next = 0; next < std::min(followed.size(), kMostFollowed); ++next) {
    for (const auto& [reader, index] : followed[next]->uses()) {
      if (reader->is(op::Reciprocal) || (reader->is(op::Div) && index == 1)) return true;
      if (reader->is(op::Pow) && index == 0 && single_element(reader->input(1)).value_or(-1) < 0) return true;
      const bool moves = reader->has(kReshapes) || is_one_of(*reader, {&op::Transpose, &op::Slice, &op::Split,
                                                                       &op::Concat, &op::Gather, &op::Expand});
      const bool forgets = is_one_of(*reader, {&op::Abs, &op::Exp, &op::Sigmoid, &op::Cos, &op::Softplus}) ||
                           (reader->is(op::Add) && single_element(reader->input(1)).value_or(0) != 0);
      if (!moves && (!reader->has(kElementwise) || forgets)) continue;
      for (const Value* output : reader->outputs()) followed.push_back(output);
    }
  }
  return false;
}

// Adding -0 and subtracting 0 change nothing at all. The other zero turns -0 into 0.
bool clears_sign_of_zero(const Node& sum) {
  if (!is_one_of(sum, {&op::Add, &op::Sub}) || !is_float(sum.input(1)->dtype())) return false;
  return std::ranges::any_of(sum.input(1)->constant()->to_doubles(),
                             [&](double zero) { return std::signbit(zero) == sum.is(op::Sub); });
}

// x * 1, x / 1, x ^ 1, x + 0, x - 0, x and true, x or false  =>  x
Outcome remove_neutral_operand(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  const Value* operand = root.input(1);
  const double neutral = is_one_of(root, {&op::Mul, &op::Div, &op::Pow, &op::And}) ? 1 : 0;
  if (!is_filled_with(operand, neutral)) return no_match();
  if (!does_not_widen(operand, x)) return decline("{} may widen {}", operand->type(), x->type());
  if (sign_of_zero_is_observed(root.output()) && clears_sign_of_zero(root)) {
    return decline("it turns -0 into 0, and something divides by it");
  }
  return patch.replace(root, x);
}

// Neg(Neg(x)), Not(Not(x))  =>  x;  Relu(Relu(x)) and its like  =>  Relu(x)
Outcome remove_repeated_operator(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->produced_by(root.op());
  if (inner == nullptr) return no_match();
  const bool undoes_itself = is_one_of(root, {&op::Neg, &op::Not});
  return patch.replace(root, undoes_itself ? inner->input(0) : inner->output());
}

// Such a sum is never -0, where Pow and Sqrt differ.
bool is_guarded_by_epsilon(Value* value) {
  m::Any summand;
  m::Scalar epsilon;
  return Patch::match_shared(value, m::Add(summand, epsilon)) && epsilon.value() > 0;
}

// x ^ 2  =>  x * x;  (v + epsilon) ^ 0.5  =>  Sqrt(v + epsilon)
Outcome spell_out_power(const Node& root, Patch& patch) {
  m::Any x;
  if (!is_float(root.output()->dtype())) return no_match();
  if (patch.match(root, m::Pow(x, 2))) return patch.replace(root, patch.add(op::Mul, {x, x}));
  if (!patch.match(root, m::Pow(x, 0.5)) || !is_guarded_by_epsilon(x)) return no_match();
  return patch.replace(root, patch.add(op::Sqrt, {x}));
}

// x * Reciprocal(y), x * (1 / y)  =>  x / y;  x * y ^ -0.5  =>  x / Sqrt(y)
Outcome divide_directly(const Node& root, Patch& patch) {
  m::Any x, y;
  if (!is_float(root.output()->dtype())) return no_match();
  if (patch.match(root, m::Mul(x, m::Reciprocal(y))) || patch.match(root, m::Mul(x, m::Div(1, y)))) {
    return patch.replace(root, patch.add(op::Div, {x, y}));
  }
  if (!patch.match(root, m::Mul(x, m::Pow(y, -0.5))) || !is_guarded_by_epsilon(y)) return no_match();
  return patch.replace(root, patch.add(op::Div, {x, patch.add(op::Sqrt, {y})}));
}

// x + Neg(y)  =>  x - y;  x - Neg(y)  =>  x + y
Outcome absorb_negation(const Node& root, Patch& patch) {
  m::Any x, y;
  if (!patch.match(root, m::Head{&root.op()}(x, m::Neg(y)))) return no_match();
  return patch.replace(root, patch.add(root.is(op::Add) ? op::Sub : op::Add, {x, y}));
}

// Sum(x, y)  =>  x + y
Outcome use_add_for_sum(const Node& root, Patch& patch) {
  if (root.inputs().size() != 2) return no_match();
  return patch.replace(root, patch.add(op::Add, root.inputs()));
}

// ReduceMean(ReduceMean(x, [2]), [3])  =>  ReduceMean(x, [2, 3]), and so for sums and extremes
Outcome merge_reductions(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->produced_by(root.op());
  auto axes = inner != nullptr ? reduced_axes(*inner) : std::nullopt;
  const auto more = reduced_axes(root);
  if (!axes || !more || axes->empty() || more->empty()) return no_match();
  if (inner->attributes() != root.attributes()) return decline("only one of them keeps its axes");
  Value* x = inner->input(0);
  if (root.is(op::ReduceMean) && !is_float(x->dtype())) return decline("a mean of integers is rounded");
  Ints remaining = iota(0, x->rank());
  if (!root.get(attr::kKeepdims)) std::erase_if(remaining, [&](int64_t axis) { return contains(*axes, axis); });
  for (const int64_t axis : *more) axes->push_back(remaining[axis]);
  patch.consume(*inner);
  return patch.replace(root, patch.add_like(root, {x, patch.ints(normalise_axes(*axes, x->rank()))}).output());
}

// Where(true, x, y)  =>  x;  Where(Not(c), x, y)  =>  Where(c, y, x)
Outcome simplify_where(const Node& root, Patch& patch) {
  const Value* condition = root.input(0);
  if (const Node* negation = condition->produced_by(op::Not)) {
    return patch.replace(root, patch.add(op::Where, {negation->input(0), root.input(2), root.input(1)}));
  }
  const bool takes_first = root.input(1) == root.input(2) || is_filled_with(condition, 1);
  if (!takes_first && !is_filled_with(condition, 0)) return no_match();
  Value* chosen = root.input(takes_first ? 1 : 2);
  if (!have_same_shape(chosen, root.output())) return decline("the other operands may widen {}", chosen->type());
  return patch.replace(root, chosen);
}

}  // namespace

Rules arithmetic_rules() {
  return {
      {"move-constant-right",
       "a commutative operator's constant comes second",
       {&op::Add, &op::Mul, &op::And, &op::Or, &op::Xor, &op::Equal},
       move_constant_right},
      {"remove-neutral-operand",
       "multiplying by 1, adding 0 and their like",
       {&op::Add, &op::Sub, &op::Mul, &op::Div, &op::Pow, &op::And, &op::Or, &op::Xor},
       remove_neutral_operand},
      {"use-scalar-constant",
       "a constant with one value throughout is a scalar, where that keeps the shape",
       {&op::Add, &op::Sub, &op::Mul, &op::Div, &op::Pow},
       use_scalar_constant},
      {"remove-repeated-operator",
       "Neg and Not undo themselves; a second Relu, Abs or rounding does nothing",
       {&op::Neg, &op::Not, &op::Relu, &op::Abs, &op::Floor, &op::Ceil, &op::Round, &op::Sign},
       remove_repeated_operator},
      {"spell-out-power", "a square is a Mul, and a square root is Sqrt", {&op::Pow}, spell_out_power},
      {"divide-directly", "a product with a reciprocal is a Div", {&op::Mul}, divide_directly},
      {"absorb-negation", "adding a negation is a Sub", {&op::Add, &op::Sub}, absorb_negation},
      {"use-add-for-sum", "a Sum of two is an Add", {&op::Sum}, use_add_for_sum},
      {"merge-reductions",
       "two like reductions in a row are one",
       {&op::ReduceMean, &op::ReduceSum, &op::ReduceMax, &op::ReduceMin},
       merge_reductions},
      {"simplify-where", "a Where on a decided or negated condition", {&op::Where}, simplify_where},
  };
}

}  // namespace cleave
