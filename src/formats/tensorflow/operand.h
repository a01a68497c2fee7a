// What flows along a TensorFlow edge: a tensor, or a list of them.
#pragma once

#include <map>

#include "formats/common/emitter.h"

namespace cleave::tensorflow_format {

// What one pass through a loop does with a list that starts blank.
struct ListTrace {
  struct Write {
    Value* index;  // Null if the item is appended.
    Value* item;
  };
  std::vector<Write> writes;
  bool is_read = false;
};

// A TensorList or TensorArray. Its items are held as one tensor with a leading axis, since every runtime has those
// and few have sequences.
struct List {
  DType dtype = DType::kUnknown;
  // Null while the list is blank. Then `count`, and `item_shape` if its rank is known, describe it.
  Value* items = nullptr;
  Value* count = nullptr;
  Value* item_shape = nullptr;
  // Until the first write at run time, `items` has the size 0 where an item's size was not known.
  bool may_be_unsized = false;
  // Writing past its end extends it.
  bool grows = false;
  std::shared_ptr<ListTrace> trace;
  // The items that were written at known indices since the list was blank. These may differ in shape.
  std::map<int64_t, Value*> known_items;
  // They do differ, so only `known_items` has them.
  bool is_ragged = false;

  void note_read() const;
  // All items, with zeros for those never written. `item_rank` serves a blank list that does not know it.
  Expr stacked(Builder& builder, std::optional<int64_t> item_rank = std::nullopt) const;
  // The same list with other items.
  List holding(Value* new_items) const;
};

struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): either is an operand.
  Operand(Value* tensor = nullptr) : value(tensor) {}
  Operand(Expr tensor) : value(tensor) {}
  Operand(List items) : list(std::move(items)) {}
  // NOLINTEND(google-explicit-constructor)

  // Throws Error for a list.
  Value* tensor() const;

  Value* value = nullptr;
  std::optional<List> list;
};
using Operands = std::vector<Operand>;

}  // namespace cleave::tensorflow_format
