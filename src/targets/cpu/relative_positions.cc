// DeBERTa multiplies its queries and keys by a table of all the relative positions, which it first copies for each of
// the batch, and then picks the few scores that it needs.
#include "analysis/reshaping.h"
#include "operators/matmul/matmul.h"
#include "ops/expr/tensors.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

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

// The indices from before they are repeated or reshaped, if a Clip proves that none counts from the end.
Value* clipped_indices(Value* indices) {
  indices = before_reshapes_and_expands(indices);
  const Node* clip = indices->produced_by(op::Clip);
  const bool is_proved = clip != nullptr && single_element(clip->input(1)).value_or(-1) >= 0 &&
                         (clip->input(2) == nullptr || single_element(clip->input(2)).value_or(-1) >= 0);
  return is_proved && indices->dtype() == DType::kI64 && indices->has_shape() ? indices : nullptr;
}

// The axis of its second operand that becomes the last of a product's result. Empty for any other node.
std::optional<int64_t> column_axis(const Node* node) {
  if (node == nullptr || !is_one_of(*node, {&op::MatMul, &op::TransposedMatMul}) || !have_shapes(node->inputs()))
    return std::nullopt;
  const int64_t last = node->input(1)->rank() - 1;
  if (node->is(op::MatMul)) return last > 0 ? std::optional(last) : std::nullopt;
  if (node->get(abi::matmul::kOutputPerm).back() != last) return std::nullopt;
  return node->get(abi::matmul::kRightPerm).back();
}

// GatherElements(a @ b, i), along the columns  =>  GatherElements(a @ b[..., min(i) : max(i) + 1], i - min(i))
Outcome multiply_gathered_columns(const Node& root, Patch& patch) {
  constexpr int64_t kFewestColumns = 128;
  const Value& scores = *root.input(0);
  const Node* reshape = scores.produced_by(op::Reshape);
  const Node* product = (reshape != nullptr ? reshape->input(0) : &scores)->producer();
  const std::optional<int64_t> axis = column_axis(product);
  if (!axis || !scores.has_shape() || root.get(attr::kAxis) != scores.rank() - 1) return no_match();
  const int64_t columns = product->input(1)->dim(*axis).constant().value_or(0);
  if (columns < kFewestColumns) return decline("it has no large, fixed number of columns");
  // In a longer shape, a 0 could copy the number of columns to another axis.
  if (scores.dim(-1) != columns || scores.rank() > product->output()->rank())
    return decline("the Reshape does more than join rows");
  const Expr distinct(patch, clipped_indices(root.input(1)));
  if (distinct == nullptr) return decline("an index may count from the end");

  patch.consume(*product);
  // The bounds keep one column where there are no indices.
  const Ints axes = iota(0, distinct->rank());
  const Expr first = minimum(reduce(op::ReduceMin, distinct, axes, false), columns - 1);
  const Expr last = maximum(reduce(op::ReduceMax, distinct, axes, false), first);
  const Expr right = slice({patch, product->input(1)}, *axis, first, last + 1);
  Expr narrow = emit(patch, product->op(), {product->input(0), right}, product->attributes());
  if (reshape != nullptr) {
    patch.consume(*reshape);
    const Expr target = concat({slice({patch, reshape->input(1)}, 0, 0, -1), right.size(*axis)}, 0);
    narrow = emit(patch, op::Reshape, {narrow, target}, reshape->attributes());
  }
  return patch.replace(root, patch.add_like(root, {narrow, Expr(patch, root.input(1)) - first}).output());
}

}  // namespace

Rules relative_position_rules() {
  return {{"broadcast-tiled-matrices",
           "a batched product broadcasts the matrices that a Tile would copy for each of the batch",
           {&op::MatMul},
           broadcast_tiled_matrices},
          {"multiply-gathered-columns",
           "a product computes only the range of columns from which a GatherElements picks",
           {&op::GatherElements},
           multiply_gathered_columns}};
}

}  // namespace cleave
