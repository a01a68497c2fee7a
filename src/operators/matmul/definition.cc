#include "ops/stored/definition.h"
#include "operators/matmul/matmul.h"

namespace cleave {
namespace {

Shape transposed_shape(const Node& node, size_t input) {
  const Ints& perm = node.get(input == 0 ? abi::matmul::kLeftPerm : abi::matmul::kRightPerm);
  if (perm.size() < 2 || !is_permutation(perm)) fail("{} is no permutation of two or more axes", to_string(perm));
  if (node.input(input)->rank() != std::ssize(perm))
    fail("{} does not have {} axes", node.input(input)->type(), perm.size());
  return pick(node.input(input)->shape(), perm);
}

Types infer_transposed_matmul(const Node& node) {
  if (!node.input(0)->has_shape() || !node.input(1)->has_shape()) return with_shape(node, std::nullopt);
  Shape shape = transposed_shape(node, 0);
  const Shape right = transposed_shape(node, 1);
  const Ints& perm = node.get(abi::matmul::kOutputPerm);
  if (right.size() != shape.size() || perm.size() != shape.size() || !is_permutation(perm))
    fail("the permutations do not fit");
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) shape[axis] = broadcast(shape[axis], right[axis]);
  shape.back() = right.back();
  return with_shape(node, pick(shape, perm));
}

Dim transposed_matmul_flops(const Node& node) {
  return 2 * product(node.output()->shape()) * transposed_shape(node, 0).back();
}

Values decompose_transposed_matmul(const Node& node, Builder& builder) {
  const auto transposed = [&](Value* x, Attr<Ints> perm) {
    return builder.add(op::Transpose, {x}, {{attr::kPerm, node.get(perm)}});
  };
  const Values operands{transposed(node.input(abi::matmul::kLeft), abi::matmul::kLeftPerm),
                        transposed(node.input(abi::matmul::kRight), abi::matmul::kRightPerm)};
  return {transposed(builder.add(op::MatMul, operands), abi::matmul::kOutputPerm)};
}

const StoredOperators kRegistered{&op::TransposedMatMul};

}  // namespace

const OpDef op::TransposedMatMul = stored_operator<abi::kTransposedMatMul, infer_transposed_matmul>(
    {.traits = kComputeBound, .flops = transposed_matmul_flops, .decompose = decompose_transposed_matmul});

}  // namespace cleave
