#include "formats/tensorflow/operand.h"

namespace cleave::tensorflow_format {

void List::note_read() const {
  if (trace != nullptr) trace->is_read = true;
}

Expr List::stacked(Builder& builder, std::optional<int64_t> item_rank) const {
  if (is_ragged) fail("the items of its list differ in shape");
  if (items != nullptr) return {builder, items};
  if (item_shape == nullptr && !item_rank) fail("it reads a list whose items have no known shape");
  const ExprLike sizes = item_shape != nullptr ? ExprLike(maximum(Expr(builder, item_shape), 0)) : Ints(*item_rank, 0);
  return full(builder, dtype, {count, sizes}, 0);
}

List List::holding(Value* new_items) const {
  List result = *this;
  if (items == nullptr) result.may_be_unsized = true;
  result.items = new_items;
  result.known_items.clear();
  return result;
}

Value* Operand::tensor() const {
  if (value == nullptr) fail("a list is given where a tensor is needed");
  return value;
}

}  // namespace cleave::tensorflow_format
