#include "ops/fake_quantize.h"

#include "ops/inference.h"

namespace cleave {
namespace {

// The steps are TensorFlow's, so that a value next to a boundary falls on the same side.
Values decompose(const Node& node, Builder& builder) {
  const auto binary = [&](const OpDef& op, Value* a, Value* b) { return builder.add(op, {a, b}); };
  const auto number = [&](double value) { return builder.scalar(node.input(0)->dtype(), value); };
  Value* low = node.input(1);
  Value* high = node.input(2);
  Value* intervals = number(static_cast<double>(node.get(attr::kLevels) - 1));
  Value* clipped = binary(op::Min, binary(op::Max, node.input(0), low), high);
  Value* position =
      binary(op::Mul, binary(op::Sub, clipped, low), binary(op::Div, intervals, binary(op::Sub, high, low)));
  Value* level = builder.add(op::Floor, {binary(op::Add, position, number(0.5))});
  Value* step = binary(op::Div, binary(op::Sub, node.input(4), node.input(3)), intervals);
  return {binary(op::Add, binary(op::Mul, level, step), node.input(3))};
}

}  // namespace

const OpDef op::FakeQuantize{.name = "FakeQuantize",
                             .domain = kNeutralDomain,
                             .min_inputs = 5,
                             .max_inputs = 5,
                             .traits = kElementwise | kDiscontinuous,
                             .attributes = {required(attr::kLevels)},
                             .infer = infer_like_input,
                             .decompose = decompose};

}  // namespace cleave
