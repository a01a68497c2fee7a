#include "analysis/operands.h"

#include <algorithm>

namespace cleave {

bool is_one_of(const Node& node, std::initializer_list<const OpDef*> ops) {
  return std::ranges::find(ops, &node.op()) != ops.end();
}

const Node* sole_reader(const Value* value) {
  if (!value->has_one_use()) return nullptr;
  const Node* reader = value->uses().front().user;
  return !reader->is_return() && &reader->graph() == value->graph() ? reader : nullptr;
}

bool does_not_widen(const Value* operand, const Value* value) {
  if (operand->has_rank(0)) return true;
  return operand->has_shape() && value->has_shape() && broadcasts_into(operand->shape(), value->shape());
}

bool is_f32_or_f16(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16; }

bool is_dequantised(const Value* value) {
  return value != nullptr && value->produced_by(op::DequantizeLinear) != nullptr;
}

Tensor with_rank(const Tensor& tensor, int64_t rank) {
  Ints shape = tensor.shape();
  if (rank > tensor.rank()) shape.insert(shape.begin(), rank - tensor.rank(), 1);
  return tensor.reshaped(shape);
}

}  // namespace cleave
