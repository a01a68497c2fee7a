#include "ops/stored/definition.h"
#include "operators/rotary/rotary.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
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

Types infer_interleaved_rotary(const Node& node) { return infer_like_input(node); }

Values decompose_interleaved_rotary(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  const int64_t size = x->has_rank(4) ? x->dim(3).constant().value_or(0) : 0;
  if (size == 0 || size % 2 != 0) fail("the input is {}, expected rank 4 with a fixed and even last size", x->type());
  // The zeros copy the leading sizes.
  const Exprs members = split_evenly(emit(builder, op::Reshape, {x, Ints{0, 0, 0, size / 2, 2}}), 4, 2);
  const Expr turned = emit(builder, op::Reshape, {concat({-members[1], members[0]}, 4), Ints{0, 0, 0, size}});
  return {x * node.input(abi::rotary::kCos) + turned * node.input(abi::rotary::kSin)};
}

const StoredOperators kRegistered{&op::PackedRotary, &op::InterleavedRotary};

}  // namespace

const OpDef op::PackedRotary = stored_operator<abi::kRotary, infer_rotary>({.decompose = decompose_rotary});

const OpDef op::InterleavedRotary =
    stored_operator<abi::kInterleavedRotary, infer_interleaved_rotary>({.decompose = decompose_interleaved_rotary});

}  // namespace cleave
