// Batches of small products between Transposes, as Einsums leave them, read and write their tensors in place.
#include "analysis/operands.h"
#include "operators/matmul/matmul.h"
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

}  // namespace

Rules matmul_kernel_rules() {
  return {{"lower-transposed-matmul",
           "a batch of small products takes in the Transposes around it",
           {&op::MatMul},
           lower_transposed_matmul,
           RuleKind::kLowering}};
}

}  // namespace cleave
