#include "ops/stored/definition.h"
#include "operators/pad/pad.h"

namespace cleave {
namespace {

namespace stored = abi::pad;

Types infer_fixed_pad(const Node& node) {
  std::optional<Shape> shape = node.input(abi::kInput)->type().shape;
  if (!shape) return with_shape(node, shape);
  const Ints& pads = node.get(stored::kPads);
  const size_t rank = shape->size();
  if (pads.size() != 2 * rank) fail("pads is {}, and the input {}", to_string(pads), node.input(abi::kInput)->type());
  for (size_t axis = 0; axis < rank; ++axis) (*shape)[axis] = (*shape)[axis] + (pads[axis] + pads[rank + axis]);
  return with_shape(node, shape);
}

Values decompose_fixed_pad(const Node& node, Builder& builder) {
  const Values inputs{node.input(abi::kInput), builder.ints(node.get(stored::kPads)),
                      builder.scalar(DType::kF32, node.get(stored::kFill))};
  return {builder.add(op::Pad, inputs, {{attr::kMode, node.get(stored::kMode)}})};
}

const StoredOperators kPadRegistered{&op::FixedPad};

}  // namespace

const OpDef op::FixedPad = stored_operator<abi::kPad, infer_fixed_pad>({.decompose = decompose_fixed_pad});

}  // namespace cleave
