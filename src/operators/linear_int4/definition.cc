#include "operators/linear_int4/definition.h"

#include "operators/linear_int4/linear_int4.h"
#include "ops/expr/tensors.h"
#include "ops/stored/int8.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

Values decompose_linear_int4(const Node& node, Builder& builder) {
  const QuantisedRows rows = quantise_rows(node, linear_operand(node, builder));
  const auto product_with = [&](const abi::Int4Weights& ports) -> Expr {
    if (node.input(ports.values) == nullptr) return nullptr;
    const Ints sizes = fixed_sizes(*node.input(ports.values), 4);
    const int64_t columns = sizes[0] * sizes[2];
    const Expr codes =
        reshape(transpose({builder, node.input(ports.values)}, {0, 2, 1, 3}), {columns, sizes[1], sizes[3]});
    const Expr blocks = reshape(transpose(needed_input(builder, node, ports.blocks), {0, 2, 1}), {columns, -1});
    return multiply_by_matrix(node, rows, transpose(expand_codes(codes, blocks), {1, 0}), ports.scales);
  };
  const Expr sum = product_with(abi::int4::kWeights);
  return {finish_linear(node, sum, product_with(abi::int4::kGate))};
}

const StoredOperators kRegistered{&op::LinearInt4};

}  // namespace

Expr expand_codes(Expr codes, Expr blocks) {
  // A 0 keeps the number of columns, which may itself be 0.
  const int64_t count = blocks->dim(1).value();
  const Expr by_block = apply(op::Reshape, concat(halves_of(codes), 2), Ints{0, count, abi::kCodeBlock});
  const Exprs steps_and_zeros = halves_of(unsqueeze(blocks, {2}));
  return apply(op::Reshape, (by_block - steps_and_zeros[1]) * steps_and_zeros[0], Ints{0, count * abi::kCodeBlock});
}

const OpDef op::LinearInt4 = linear_operator<abi::kLinearInt4>(decompose_linear_int4);

}  // namespace cleave
