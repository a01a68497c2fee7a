// Operators that combine the elements of broadcast tensors.
#include <algorithm>

#include "ops/inference.h"

namespace cleave {
namespace {

using Element = std::optional<Dim>;
using Operands = std::span<const Dim>;

Type broadcast_type(const Node& node, DType dtype) {
  if (!have_shapes(node.inputs())) return {dtype};
  Shape shape;
  for (const Value* input : node.inputs()) shape = broadcast_shapes(shape, input->shape());
  return {dtype, shape};
}

// Follows shape arithmetic: `combine` gives one element of the result from one of each input.
Types infer_with(const Node& node, DType dtype, const std::function<Element(Operands)>& combine) {
  const Type type = broadcast_type(node, dtype);
  if (!type.shape || !can_track_contents(dtype, *type.shape)) return {type};
  const Ints shape = to_ints(*type.shape).value();
  std::vector<std::vector<Dim>> columns;
  for (const Value* input : node.inputs()) {
    const auto& contents = input->type().contents;
    if (!contents) return {type};
    columns.push_back(broadcast_contents(*contents, to_ints(input->shape()).value(), shape));
  }
  std::vector<Dim> contents;
  for (int64_t i = 0; i < product(shape); ++i) {
    std::vector<Dim> operands;
    for (const std::vector<Dim>& column : columns) operands.push_back(column[i]);
    const Element element = combine(operands);
    contents.push_back(element ? *element : Dim::unknown_integer());
  }
  return {with_contents(type, contents)};
}

DType common_dtype(const Node& node, size_t first = 0) {
  DType common = DType::kUnknown;
  for (const Value* input : std::span(node.inputs()).subspan(first)) {
    if (input->dtype() == DType::kUnknown) continue;
    if (common != DType::kUnknown && common != input->dtype()) {
      fail("its inputs have different types: {} and {}", common, input->dtype());
    }
    common = input->dtype();
  }
  return common;
}

template <Element (*kCombine)(Dim, Dim)>
Types infer_arithmetic(const Node& node) {
  return infer_with(node, common_dtype(node), [](Operands operands) {
    Element result = operands[0];
    for (const Dim next : operands.subspan(1)) result = result ? kCombine(*result, next) : std::nullopt;
    return result;
  });
}

template <Element (*kCompare)(Dim, Dim)>
Types infer_comparison(const Node& node) {
  common_dtype(node);
  return infer_with(node, DType::kBool, [](Operands operands) { return kCompare(operands[0], operands[1]); });
}

Element add(Dim a, Dim b) { return a + b; }
Element subtract(Dim a, Dim b) { return a - b; }
Element multiply(Dim a, Dim b) { return a * b; }
Element smaller(Dim a, Dim b) { return min(a, b); }
Element larger(Dim a, Dim b) { return max(a, b); }
Element untracked(Dim /*a*/, Dim /*b*/) { return std::nullopt; }

// Integer Div rounds towards zero.
Element divide(Dim a, Dim b) {
  if (const auto exact = exact_div(a, b)) return exact;
  if (b.upper_bound() < 0) return b == INT64_MIN ? std::nullopt : divide(-a, -b);
  if (b == 0 || b.lower_bound() < 0) return std::nullopt;
  if (a.lower_bound() >= 0) return floor_div(a, b);
  if (a.upper_bound() <= 0) return -floor_div(-a, b);
  return std::nullopt;
}

Element decide(bool proved, bool disproved) {
  if (!proved && !disproved) return std::nullopt;
  return proved ? 1 : 0;
}

Element equal(Dim a, Dim b) { return decide(a == b, provably_different(a, b)); }
Element less(Dim a, Dim b) { return decide(provably_less(a, b), provably_less_equal(b, a)); }
Element less_or_equal(Dim a, Dim b) { return decide(provably_less_equal(a, b), provably_less(b, a)); }
Element greater(Dim a, Dim b) { return less(b, a); }
Element greater_or_equal(Dim a, Dim b) { return less_or_equal(b, a); }
Element both(Dim a, Dim b) { return decide(a == 1 && b == 1, a == 0 || b == 0); }
Element either(Dim a, Dim b) { return decide(a == 1 || b == 1, a == 0 && b == 0); }

Types infer_mod(const Node& node) {
  const bool truncates = node.get(attr::kFmod);
  return infer_with(node, common_dtype(node), [&](Operands operands) -> Element {
    const Dim a = operands[0];
    const Dim b = operands[1];
    const Element quotient = truncates ? divide(a, b) : floor_div(a, b);
    return quotient && b != 0 ? Element(a - *quotient * b) : std::nullopt;
  });
}

Types infer_pow(const Node& node) { return {broadcast_type(node, node.input(0)->dtype())}; }

Types infer_where(const Node& node) {
  return infer_with(node, common_dtype(node, 1), [](Operands operands) -> Element {
    if (operands[0] == 1 || operands[1] == operands[2]) return operands[1];
    return operands[0] == 0 ? Element(operands[2]) : std::nullopt;
  });
}

template <const OpDef* kStrict>
Values decompose_or_equal(const Node& node, Builder& builder) {
  return {builder.add(op::Or, {builder.add(*kStrict, node.inputs()), builder.add(op::Equal, node.inputs())})};
}

OpDef binary(std::string_view name, Types (*infer)(const Node&), uint32_t traits = 0,
             Values (*decompose)(const Node&, Builder&) = nullptr) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .traits = kElementwise | traits,
          .infer = infer,
          .decompose = decompose};
}

OpDef variadic(std::string_view name, Types (*infer)(const Node&)) {
  return {.name = name, .min_inputs = 1, .traits = kElementwise | kCommutative, .infer = infer};
}

}  // namespace

const OpDef op::Add = binary("Add", infer_arithmetic<add>, kCommutative);
const OpDef op::Sub = binary("Sub", infer_arithmetic<subtract>);
const OpDef op::Mul = binary("Mul", infer_arithmetic<multiply>, kCommutative);
const OpDef op::Div = binary("Div", infer_arithmetic<divide>);
const OpDef op::Pow = binary("Pow", infer_pow);
const OpDef op::PRelu = binary("PRelu", infer_like_input);
const OpDef op::Min = variadic("Min", infer_arithmetic<smaller>);
const OpDef op::Max = variadic("Max", infer_arithmetic<larger>);
const OpDef op::Sum = variadic("Sum", infer_arithmetic<add>);
const OpDef op::Mean = variadic("Mean", infer_arithmetic<untracked>);
const OpDef op::And = binary("And", infer_comparison<both>, kCommutative);
const OpDef op::Or = binary("Or", infer_comparison<either>, kCommutative);
const OpDef op::Xor = binary("Xor", infer_comparison<untracked>, kCommutative);
const OpDef op::Equal = binary("Equal", infer_comparison<equal>, kCommutative | kDiscontinuous);
const OpDef op::Less = binary("Less", infer_comparison<less>, kDiscontinuous);
const OpDef op::Greater = binary("Greater", infer_comparison<greater>, kDiscontinuous);
const OpDef op::LessOrEqual =
    binary("LessOrEqual", infer_comparison<less_or_equal>, kDiscontinuous, decompose_or_equal<&op::Less>);
const OpDef op::GreaterOrEqual =
    binary("GreaterOrEqual", infer_comparison<greater_or_equal>, kDiscontinuous, decompose_or_equal<&op::Greater>);

const OpDef op::Mod{.name = "Mod",
                    .min_inputs = 2,
                    .max_inputs = 2,
                    .traits = kElementwise | kDiscontinuous,
                    .attributes = {{attr::kFmod, false}},
                    .infer = infer_mod};

const OpDef op::Where{.name = "Where", .min_inputs = 3, .max_inputs = 3, .traits = kElementwise, .infer = infer_where};

}  // namespace cleave
