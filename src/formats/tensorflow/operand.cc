#include "formats/tensorflow/operand.h"

namespace cleave::tensorflow_format {

void List::note_read() const {
  if (trace != nullptr) trace->is_read = true;
}

Value* List::stacked(Emitter& emitter, std::optional<int64_t> item_rank) const {
  if (is_ragged) fail("the items of its list differ in shape");
  if (items != nullptr) return items;
  if (item_shape == nullptr && !item_rank) fail("it reads a list whose items have no known shape");
  Value* sizes = item_shape != nullptr ? emitter.apply(op::Max, item_shape, 0) : emitter.ints(Ints(*item_rank, 0));
  return emitter.filled(dtype, {count, sizes}, 0);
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
