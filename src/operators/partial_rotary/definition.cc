#include "ops/stored/definition.h"
#include "operators/partial_rotary/partial_rotary.h"
#include "ops/expr/tensors.h"

namespace cleave {
namespace {

namespace partial = abi::partial_rotary;

Types infer_partial_rotary(const Node& node) {
  if (!node.input(0)->has_rank(4)) fail("the input is {}, expected rank 4", node.input(0)->type());
  Shape shape = node.input(0)->shape();
  if (node.get(partial::kTransposes)) std::swap(shape[1], shape[2]);
  shape[3] = node.get(abi::kHeadSize);
  return with_shape(node, shape);
}

Values decompose_partial_rotary(const Node& node, Builder& builder) {
  Value* cos = node.input(abi::rotary::kCos);
  Value* sin = node.input(abi::rotary::kSin);
  const int64_t size = node.get(abi::kHeadSize);
  const int64_t rotated = cos->has_rank(4) ? cos->dim(3).constant().value_or(0) : 0;
  if (rotated == 0 || rotated % 2 != 0 || rotated >= size)
    fail("the cosines are {}, expected rank 4 with an even last size below {}", cos->type(), size);
  const int64_t offset = node.get(partial::kOffset);
  Expr heads = slice({builder, node.input(0)}, 3, offset, offset + size);
  if (node.get(partial::kTransposes)) heads = transpose(heads, {0, 2, 1, 3});
  const Exprs parts = split(heads, 3, {rotated, size - rotated});
  if (node.get(partial::kInterleaved))
    return {concat({emit(builder, op::InterleavedRotary, {parts[0], cos, sin}), parts[1]}, 3)};
  const Exprs halves = split_evenly(parts[0], 3, 2);
  return {concat({parts[0] * cos + concat({-halves[1], halves[0]}, 3) * sin, parts[1]}, 3)};
}

const StoredOperators kRegistered{&op::PartialRotary};

}  // namespace

const OpDef op::PartialRotary =
    stored_operator<abi::kPartialRotary, infer_partial_rotary>({.decompose = decompose_partial_rotary});

}  // namespace cleave
