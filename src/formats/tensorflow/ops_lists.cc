// TensorList and TensorArray. An array's state travels with its "flow" input, which orders the accesses to it.
#include <algorithm>

#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

// A shape is a vector with -1 for unknown sizes, or the scalar -1 for an unknown rank.
List blank_list(NodeContext& c, const ExprLike& count, Expr item_shape) {
  const bool has_rank = item_shape != nullptr && item_shape->has_rank(1) && item_shape->dim(0).is_constant();
  return {.dtype = c.node.dtype("element_dtype", c.node.dtype("dtype")),
          .count = pack(c, {count}),
          .item_shape = has_rank ? pack(c, {item_shape}) : nullptr};
}

List list_of(Expr items) { return {.dtype = items->dtype(), .items = items}; }

Expr items_of(NodeContext& c, size_t input) {
  c.list_input(input).note_read();
  return c.list_input(input).stacked(c);
}

Expr length_of(Builder& builder, const List& list) {
  return list.items != nullptr ? Expr(builder, list.items).size(0) : Expr(builder, list.count);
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
Expr room_for(const List& list, Expr rows, Expr length) {
  Builder& builder = rows.builder();
  const Expr items(builder, list.items);
  if (list.items == nullptr) return full(builder, rows->dtype(), {length, rows.sizes(1)}, 0);
  if (list.is_ragged || differs_from_items(list, *rows)) fail("the items of its list differ in shape");
  if (!list.may_be_unsized && !list.grows) return items;
  // Only sizes that are still 0 may grow. Where another differs, the write fails.
  const Expr sizes = items.sizes(1);
  const Expr widening = where(equal(sizes, 0), rows.sizes(1), 0);
  const Expr growth = pack(builder, {length - items.size(0), widening});
  return pad(items, {Ints(rows->rank(), 0), growth});
}

List with_rows(const List& list, Expr indices, Expr rows) {
  Builder& builder = rows.builder();
  Expr length = length_of(builder, list);
  if (list.grows) {
    const Expr ends = pack(builder, {length, indices + 1});
    length = reduce(op::ReduceMax, ends, {0}, true);
  }
  const Expr room = room_for(list, rows, length);
  return list.holding(apply(op::ScatterND, room, unsqueeze(indices, {1}), rows));
}

// Unstacking a tensor into a blank list is written as a scatter to 0, 1, 2...
bool counts_from_zero(const Value* indices) {
  const Node* range = indices->produced_by(op::Range);
  if (range != nullptr) return known_ints(range->input(0)) == Ints{0} && known_ints(range->input(2)) == Ints{1};
  const auto known = known_ints(indices);
  return known && *known == iota(0, std::ssize(*known));
}

List scattered(const List& list, Expr indices, Expr rows) {
  list.note_read();
  if (list.items != nullptr || !counts_from_zero(indices)) return with_rows(list, indices.to(DType::kI64), rows);
  List filled = list.holding(pad_to(rows, 0, maximum(list.count, rows.size(0)), 0));
  filled.may_be_unsized = false;
  return filled;
}

Operands scatter_into_new_list(NodeContext& c) {
  List list = blank_list(c, c.input_count() > 3 ? maximum(c.input(3), 0) : ExprLike(0), nullptr);
  list.grows = true;
  return {scattered(list, c.input(1), c.input(0))};
}

Operands set_item(NodeContext& c) {
  List list = c.list_input(0);
  list.grows |= c.node.flag("resize_if_index_out_of_bounds");
  return {with_item(list, c.input(1), c.input(2))};
}

Operands pop_back(NodeContext& c) {
  const Expr items = items_of(c, 0);
  return {c.list_input(0).holding(slice(items, 0, 0, -1)), gather(items, 0, -1)};
}

template <size_t kList>
Operands length(NodeContext& c) {
  c.list_input(kList).note_read();
  return {as_scalar(length_of(c, c.list_input(kList))).to(DType::kI32)};
}

Operands item_shape(NodeContext& c) { return {items_of(c, 0).sizes(1).to(c.node.dtype("shape_type", DType::kI32))}; }

template <size_t kList>
Operands gather_from_list(NodeContext& c) {
  const Expr indices = c.input(1);
  const std::map<int64_t, Value*>& known = c.list_input(kList).known_items;
  if (const auto index = known_ints(indices); index && indices->has_rank(0) && known.contains(index->front())) {
    return {known.at(index->front())};
  }
  const Expr items = items_of(c, kList);
  const bool is_prefix = indices->has_rank(1) && counts_from_zero(indices);
  return {is_prefix ? slice(items, 0, 0, indices.size(0)) : gather(items, 0, indices)};
}

template <size_t kList>
Operands concatenate(NodeContext& c) {
  const List& list = c.list_input(kList);
  if (!list.known_items.empty() && known_ints(length_of(c, list)) == Ints{std::ssize(list.known_items)}) {
    Exprs parts;
    for (const auto& [index, item] : list.known_items) parts.emplace_back(c, item);
    return {concat(parts, 0)};
  }
  const Expr items = items_of(c, kList);
  return {reshape(items, {items.size(0) * items.size(1), items.sizes(2)})};
}

Operands new_array(NodeContext& c) {
  const auto shape = c.node.shape("element_shape");
  Ints sizes;
  for (const Dim size : shape.value_or(Shape{})) sizes.push_back(size.constant().value_or(-1));
  List array = blank_list(c, c.input(0), shape ? pack(c, {sizes}) : nullptr);
  array.grows = c.node.flag("dynamic_size");
  return {array, array};
}

}  // namespace

List with_item(const List& list, Expr index, Expr item) {
  Builder& builder = item.builder();
  if (list.trace != nullptr) list.trace->writes.push_back({index, item});
  const Expr row = unsqueeze(item, {0});
  const Expr length = length_of(builder, list);
  if (index == nullptr) return list.holding(concat({room_for(list, row, length), row}, 0));
  if (!list.grows && known_ints(length) == Ints{1}) return list.holding(row);
  const auto place = list.trace == nullptr ? known_ints(index) : std::nullopt;
  const bool knows_all_writes = place && place->size() == 1 && (list.items == nullptr || !list.known_items.empty());
  List result = list;
  if (knows_all_writes && !list.grows && (list.is_ragged || differs_from_items(list, *row))) {
    result.is_ragged = true;
  } else {
    result = with_rows(list, pack(builder, {index}), row);
  }
  if (!knows_all_writes) return result;
  result.known_items = list.known_items;
  result.known_items[place->front()] = item;
  return result;
}

void add_list_converters(Converters& table) {
  table.add({
      {"TensorListReserve", [](NodeContext& c) -> Operands { return {blank_list(c, c.input(1), c.input(0))}; }},
      {"EmptyTensorList", [](NodeContext& c) -> Operands { return {blank_list(c, 0, c.input(0))}; }},
      {"TensorListFromTensor", [](NodeContext& c) -> Operands { return {list_of(c.input(0))}; }},
      {"TensorListScatter TensorListScatterV2", scatter_into_new_list},
      {"TensorListScatterIntoExistingList",
       [](NodeContext& c) -> Operands { return {scattered(c.list_input(0), c.input(2), c.input(1))}; }},
      {"TensorListSetItem", set_item},
      {"TensorListPushBack",
       [](NodeContext& c) -> Operands { return {with_item(c.list_input(0), nullptr, c.input(1))}; }},
      {"TensorListPopBack", pop_back},
      {"TensorListGetItem TensorListGather", gather_from_list<0>},
      {"TensorListStack", [](NodeContext& c) -> Operands { return {items_of(c, 0)}; }},
      {"TensorListConcat TensorListConcatV2", concatenate<0>},
      {"TensorListLength", length<0>},
      {"TensorListElementShape", item_shape},
      {"TensorArrayV3", new_array},
      {"TensorArrayWriteV3",
       [](NodeContext& c) -> Operands { return {with_item(c.list_input(3), c.input(1), c.input(2))}; }},
      {"TensorArrayScatterV3",
       [](NodeContext& c) -> Operands { return {scattered(c.list_input(3), c.input(1), c.input(2))}; }},
      {"TensorArrayReadV3 TensorArrayGatherV3", gather_from_list<2>},
      {"TensorArrayConcatV3", concatenate<1>},
      {"TensorArraySizeV3", length<1>},
  });
}

}  // namespace cleave::tensorflow_format
