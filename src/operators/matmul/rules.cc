// Batches of small products between Transposes, as Einsums leave them, read and write their tensors in place.
#include "analysis/operands.h"
#include "operators/matmul/matmul.h"
#include "ops/expr/tensors.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

constexpr int64_t kMostAxes = 6;
// The kernel packs one whole matrix, which must stay in the cache.
constexpr int64_t kMostPackedElements = 1 << 17;

struct Operand {
  Value* stored;
  Ints perm;
};

// The kernel needs one axis of each matrix to be dense.
bool keeps_an_axis_dense(const Ints& perm) { return contains(std::span(perm).last(2), std::ssize(perm) - 1); }

Operand behind_transpose(Value* value) {
  const Node* transpose = value->produced_by(op::Transpose);
  if (transpose != nullptr && value->has_one_use() && keeps_an_axis_dense(transpose->get(attr::kPerm)))
    return {transpose->input(0), transpose->get(attr::kPerm)};
  return {value, iota(0, value->rank())};
}

// Transpose(MatMul(Transpose(a), Transpose(b)))  =>  TransposedMatMul(a, b), if there is any Transpose
Outcome lower_transposed_matmul(const Node& root, Patch& patch) {
  const int64_t rank = root.output()->rank();
  if (rank < 3 || rank > kMostAxes || !root.input(0)->has_rank(rank) || !root.input(1)->has_rank(rank))
    return no_match();
  const Operand left = behind_transpose(root.input(0));
  const Operand right = behind_transpose(root.input(1));
  const Node* after = sole_reader(root.output());
  if (after != nullptr &&
      (!after->is(op::Transpose) || !keeps_an_axis_dense(inverse_permutation(after->get(attr::kPerm)))))
    after = nullptr;
  if (left.stored == root.input(0) && right.stored == root.input(1) && after == nullptr) return no_match();
  if (root.output()->dtype() != DType::kF32) return decline("there is no kernel for {}", root.output()->dtype());

  const Ints output_perm = after != nullptr ? after->get(attr::kPerm) : iota(0, rank);
  const Value* packed = root.input(output_perm.back() == rank - 1 ? 1 : 0);
  const int64_t elements = (packed->dim(-1) * packed->dim(-2)).constant().value_or(0);
  if (elements == 0 || elements > kMostPackedElements)
    return decline("the matrices of {} may be large", packed->type());
  const Attributes attributes{{abi::matmul::kLeftPerm, left.perm},
                              {abi::matmul::kRightPerm, right.perm},
                              {abi::matmul::kOutputPerm, output_perm}};
  return patch.replace(after != nullptr ? *after : root,
                       patch.add(op::TransposedMatMul, {left.stored, right.stored}, attributes));
}

// MatMul(a, Tile(b, [n,1,1]))  =>  Reshape(MatMul(Reshape(a, [n,heads,...]), b)), also through a Transpose of the
// matrices
Outcome broadcast_tiled_matrices(const Node& root, Patch& patch) {
  const Node* transpose = root.input(1)->produced_by(op::Transpose);
  const Node* tile = (transpose != nullptr ? transpose->input(0) : root.input(1))->produced_by(op::Tile);
  if (tile == nullptr || !tile->input(0)->has_rank(3) || !tile->output()->has_rank(3) || !root.input(0)->has_rank(3))
    return no_match();
  if (transpose != nullptr && transpose->get(attr::kPerm) != Ints{0, 2, 1}) return no_match();
  Value* matrices = tile->input(0);
  const int64_t heads = matrices->dim(0).constant().value_or(0);
  if (heads == 0 || tile->output()->dim(1) != matrices->dim(1) || tile->output()->dim(2) != matrices->dim(2))
    return decline("it does not repeat a fixed number of whole matrices");
  if (root.input(0)->dim(0) != tile->output()->dim(0)) return decline("the batches are not known to be equal");

  patch.consume(*tile);
  if (transpose != nullptr) patch.consume(*transpose);
  const Expr left(patch, root.input(0));
  const Expr stored = unsqueeze(Expr(patch, matrices), {0});
  const Expr right = transpose != nullptr ? transpose_matrices(stored) : stored;
  const Expr by_head = reshape(left, {left.size(0) / heads, heads, left.size(1), left.size(2)});
  const Expr product(patch, patch.add(op::MatMul, {by_head, right}));
  return patch.replace(root, reshape(product, {left.size(0), left.size(1), right.size(3)}));
}

}  // namespace

Rules matmul_kernel_rules() {
  return {{"broadcast-tiled-matrices",
           "a batched product broadcasts the matrices that a Tile would copy for each of the batch",
           {&op::MatMul},
           broadcast_tiled_matrices},
          {"lower-transposed-matmul",
           "a batch of small products takes in the Transposes around it",
           {&op::MatMul},
           lower_transposed_matmul,
           RuleKind::kLowering}};
}

}  // namespace cleave
