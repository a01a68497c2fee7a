#include "ops/stored/definition.h"
#include "operators/elementwise/elementwise.h"
#include "ops/stored/epilogue.h"

namespace cleave {
namespace {

Types infer_elementwise(const Node& node) {
  if (!have_shapes(node.inputs())) return with_shape(node, std::nullopt);
  std::vector<Shape> shapes;
  for (const abi::Port& port : abi::elementwise::kOperands)
    shapes.push_back(node.input(port) != nullptr ? node.input(port)->shape() : Shape{});
  for (const abi::Step& step : stored_program(node)) {
    const auto shape_of = [&](int64_t value) { return value == abi::kAlpha ? Shape{} : shapes[value]; };
    Shape shape = broadcast_shapes(shape_of(step.first), step.is_binary() ? shape_of(step.second) : Shape{});
    for (const int64_t axis : step.reduces() ? node.get_or(abi::elementwise::kAxes, {}) : Ints{})
      shape[normalise_axis(axis, std::ssize(shape))] = 1;
    shapes.push_back(std::move(shape));
  }
  return with_shape(node, shapes.back());
}

Values decompose_elementwise(const Node& node, Builder& builder) {
  return {
      apply_steps(stored_program(node), exprs_of(builder, node.inputs()), node.get_or(abi::elementwise::kAxes, {}))};
}

const StoredOperators kRegistered{&op::Elementwise};

}  // namespace

const OpDef op::Elementwise =
    stored_operator<abi::kElementwise, infer_elementwise>({.decompose = decompose_elementwise});

}  // namespace cleave
