// TensorList and TensorArray. An array's state travels with its "flow" input, which orders the accesses to it.
#include <algorithm>

#include "formats/tensorflow/call.h"

namespace cleave::tensorflow_format {
namespace {

// A shape is a vector with -1 for unknown sizes, or the scalar -1 for an unknown rank.
List blank_list(Call& c, Term count, Value* item_shape) {
  const bool has_rank = item_shape != nullptr && item_shape->has_rank(1) && item_shape->dim(0).is_constant();
  return {.dtype = c.node.dtype("element_dtype", c.node.dtype("dtype")),
          .count = c.list({count}),
          .item_shape = has_rank ? c.list({item_shape}) : nullptr};
}

List list_of(Value* items) { return {.dtype = items->dtype(), .items = items}; }

Value* items_of(Call& c, size_t input) {
  c.list_input(input).note_read();
  return c.list_input(input).stacked(c);
}

Value* length_of(Emitter& emitter, const List& list) {
  return list.items != nullptr ? emitter.size(list.items, 0) : list.count;
}

// A size of 0 may only mean that nothing has been written yet.
bool differs_from_items(const List& list, const Value& rows) {
  if (list.items == nullptr || !list.items->has_shape()) return false;
  if (list.items->rank() != rows.rank()) return true;
  return std::ranges::any_of(iota(1, rows.rank()), [&](int64_t axis) {
    return provably_different(list.items->dim(axis), rows.dim(axis)) && provably_different(list.items->dim(axis), 0);
  });
}

// The items, made large enough for `rows`, which are stacked like them.
Value* room_for(Emitter& emitter, const List& list, Value* rows, Value* length) {
  if (list.items == nullptr) return emitter.filled(rows->dtype(), {length, emitter.sizes(rows, 1)}, 0);
  if (list.is_ragged || differs_from_items(list, *rows)) fail("the items of its list differ in shape");
  if (!list.may_be_unsized && !list.grows) return list.items;
  // Only sizes that are still 0 may grow. Where another differs, the write fails.
  Value* sizes = emitter.sizes(list.items, 1);
  Value* widening = emitter.where(emitter.apply(op::Equal, sizes, 0), emitter.sizes(rows, 1), 0);
  Value* growth = emitter.list({emitter.minus(length, emitter.size(list.items, 0)), widening});
  return emitter.add(op::Pad, {list.items, emitter.list({emitter.ints(Ints(rows->rank(), 0)), growth})});
}

List with_rows(Emitter& emitter, const List& list, Value* indices, Value* rows) {
  Value* length = length_of(emitter, list);
  if (list.grows) {
    Value* ends = emitter.list({length, emitter.plus(indices, 1)});
    length = emitter.reduce(op::ReduceMax, ends, {0}, true);
  }
  Value* room = room_for(emitter, list, rows, length);
  return list.holding(emitter.add(op::ScatterND, {room, emitter.unsqueeze(indices, {1}), rows}));
}

// Unstacking a tensor into a blank list is written as a scatter to 0, 1, 2...
bool counts_from_zero(const Value* indices) {
  const Node* range = indices->produced_by(op::Range);
  if (range != nullptr) return known_ints(range->input(0)) == Ints{0} && known_ints(range->input(2)) == Ints{1};
  const auto known = known_ints(indices);
  return known && *known == iota(0, std::ssize(*known));
}

List scattered(Call& c, const List& list, Value* indices, Value* rows) {
  list.note_read();
  if (list.items != nullptr || !counts_from_zero(indices)) return with_rows(c, list, c.as_i64(indices), rows);
  List filled = list.holding(c.pad_to(rows, 0, c.apply(op::Max, list.count, c.size(rows, 0)), 0));
  filled.may_be_unsized = false;
  return filled;
}

Operands scatter_into_new_list(Call& c) {
  List list = blank_list(c, c.input_count() > 3 ? c.apply(op::Max, c.input(3), 0) : Term(0), nullptr);
  list.grows = true;
  return {scattered(c, list, c.input(1), c.input(0))};
}

Operands set_item(Call& c) {
  List list = c.list_input(0);
  list.grows |= c.node.flag("resize_if_index_out_of_bounds");
  return {with_item(c, list, c.input(1), c.input(2))};
}

Operands pop_back(Call& c) {
  Value* items = items_of(c, 0);
  return {c.list_input(0).holding(c.slice(items, 0, 0, -1)), c.take(items, 0, -1)};
}

template <size_t kList>
Operands length(Call& c) {
  c.list_input(kList).note_read();
  return {c.cast(c.as_scalar(length_of(c, c.list_input(kList))), DType::kI32)};
}

Operands item_shape(Call& c) { return {c.cast(c.sizes(items_of(c, 0), 1), c.node.dtype("shape_type", DType::kI32))}; }

template <size_t kList>
Operands gather(Call& c) {
  Value* indices = c.input(1);
  const std::map<int64_t, Value*>& known = c.list_input(kList).known_items;
  if (const auto index = known_ints(indices); index && indices->has_rank(0) && known.contains(index->front())) {
    return {known.at(index->front())};
  }
  Value* items = items_of(c, kList);
  const bool is_prefix = indices->has_rank(1) && counts_from_zero(indices);
  return {is_prefix ? c.slice(items, 0, 0, c.size(indices, 0)) : c.gather(items, 0, indices)};
}

template <size_t kList>
Operands concatenate(Call& c) {
  const List& list = c.list_input(kList);
  if (!list.known_items.empty() && known_ints(length_of(c, list)) == Ints{std::ssize(list.known_items)}) {
    Values parts;
    for (const auto& [index, item] : list.known_items) parts.push_back(item);
    return {c.concat(parts, 0)};
  }
  Value* items = items_of(c, kList);
  return {c.reshape(items, {c.times(c.size(items, 0), c.size(items, 1)), c.sizes(items, 2)})};
}

Operands new_array(Call& c) {
  const auto shape = c.node.shape("element_shape");
  Ints sizes;
  for (const Dim size : shape.value_or(Shape{})) sizes.push_back(size.constant().value_or(-1));
  List array = blank_list(c, c.input(0), shape ? c.ints(sizes) : nullptr);
  array.grows = c.node.flag("dynamic_size");
  return {array, array};
}

}  // namespace

List with_item(Emitter& emitter, const List& list, Value* index, Value* item) {
  if (list.trace != nullptr) list.trace->writes.push_back({index, item});
  Value* row = emitter.unsqueeze(item, {0});
  Value* length = length_of(emitter, list);
  if (index == nullptr) return list.holding(emitter.concat({room_for(emitter, list, row, length), row}, 0));
  if (!list.grows && known_ints(length) == Ints{1}) return list.holding(row);
  const auto place = list.trace == nullptr ? known_ints(index) : std::nullopt;
  const bool knows_all_writes = place && place->size() == 1 && (list.items == nullptr || !list.known_items.empty());
  List result = list;
  if (knows_all_writes && !list.grows && (list.is_ragged || differs_from_items(list, *row))) {
    result.is_ragged = true;
  } else {
    result = with_rows(emitter, list, emitter.list({index}), row);
  }
  if (!knows_all_writes) return result;
  result.known_items = list.known_items;
  result.known_items[place->front()] = item;
  return result;
}

void add_list_meanings(Meanings& table) {
  table.add({
      {"TensorListReserve", [](Call& c) -> Operands { return {blank_list(c, c.input(1), c.input(0))}; }},
      {"EmptyTensorList", [](Call& c) -> Operands { return {blank_list(c, 0, c.input(0))}; }},
      {"TensorListFromTensor", [](Call& c) -> Operands { return {list_of(c.input(0))}; }},
      {"TensorListScatter TensorListScatterV2", scatter_into_new_list},
      {"TensorListScatterIntoExistingList",
       [](Call& c) -> Operands { return {scattered(c, c.list_input(0), c.input(2), c.input(1))}; }},
      {"TensorListSetItem", set_item},
      {"TensorListPushBack", [](Call& c) -> Operands { return {with_item(c, c.list_input(0), nullptr, c.input(1))}; }},
      {"TensorListPopBack", pop_back},
      {"TensorListGetItem TensorListGather", gather<0>},
      {"TensorListStack", [](Call& c) -> Operands { return {items_of(c, 0)}; }},
      {"TensorListConcat TensorListConcatV2", concatenate<0>},
      {"TensorListLength", length<0>},
      {"TensorListElementShape", item_shape},
      {"TensorArrayV3", new_array},
      {"TensorArrayWriteV3",
       [](Call& c) -> Operands { return {with_item(c, c.list_input(3), c.input(1), c.input(2))}; }},
      {"TensorArrayScatterV3",
       [](Call& c) -> Operands { return {scattered(c, c.list_input(3), c.input(1), c.input(2))}; }},
      {"TensorArrayReadV3 TensorArrayGatherV3", gather<2>},
      {"TensorArrayConcatV3", concatenate<1>},
      {"TensorArraySizeV3", length<1>},
  });
}

}  // namespace cleave::tensorflow_format
