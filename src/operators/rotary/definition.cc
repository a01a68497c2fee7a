#include "ops/stored/definition.h"
#include "operators/rotary/rotary.h"
#include "ops/attention.h"
#include "ops/stored/heads.h"

namespace cleave {
namespace {

Types infer_rotary(const Node& node) {
  Shape shape = node.input(0)->shape();
  if (shape.size() != 3 && shape.size() != 4) fail("the input is {}, expected rank 3 or 4", node.input(0)->type());
  if (shape.size() == 3) shape[2] = Dim(node.get(attr::kHeads)) * node.get(abi::kHeadSize);
  for (const Value* table : {node.input(1), node.input(2)}) {
    shape[0] = broadcast(shape[0], table->dim(0));
    shape[shape.size() - 2] = broadcast(shape[shape.size() - 2], table->dim(1));
  }
  return with_shape(node, shape);
}

Values decompose_rotary(const Node& node, Builder& builder) {
  const int64_t heads = node.get(attr::kHeads);
  Value* x = add_unpacked(builder, node, 0, heads * node.get(abi::kHeadSize));
  return {builder.add(op::Rotary, {x, node.input(1), node.input(2)}, {{attr::kHeads, heads}})};
}

const StoredOperators kRegistered{&op::PackedRotary};

}  // namespace

const OpDef op::PackedRotary = stored_operator<abi::kRotary, infer_rotary>({.decompose = decompose_rotary});

}  // namespace cleave
