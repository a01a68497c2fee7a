// One TensorFlow node while it is translated, and the table of translations.
#pragma once

#include "aten/expr.h"
#include "formats/common/names.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/operand.h"

namespace cleave::tensorflow_format {

// Each getter throws Error if the node has no such input. While it exists, formulas in Exprs add their nodes to it.
class Call final : public Emitter {
 public:
  Call(Graph& graph, std::shared_ptr<const Origin> origin, const NodeDef& definition, Operands operands)
      : Emitter(graph, std::move(origin)), node(definition), operands_(std::move(operands)) {}

  size_t input_count() const { return operands_.size(); }
  Value* input(size_t index) const { return operand(index).tensor(); }
  Values inputs() const;
  const List& list_input(size_t index) const;
  // For inputs that must be known now.
  Ints known(size_t index) const;
  int64_t known_one(size_t index) const;
  double known_number(size_t index) const;

  // One element of an integer vector, as a size.
  Value* element(Value* vector, int64_t index) { return list({slice(vector, 0, index, index + 1)}); }

  const NodeDef& node;

 private:
  const Operand& operand(size_t index) const;

  Operands operands_;
  aten::Recording recording_{*this};
};

// Gives the node's outputs, or the first few of them.
using Meaning = Operands (*)(Call& call);
using Meanings = NameTable<Meaning>;

// Null if the operator has no translation.
Meaning meaning_of(std::string_view op);

// A file to a family.
void add_math_meanings(Meanings& table);
void add_reduction_meanings(Meanings& table);
void add_shape_meanings(Meanings& table);
void add_indexing_meanings(Meanings& table);
void add_window_meanings(Meanings& table);
void add_image_meanings(Meanings& table);
void add_detection_meanings(Meanings& table);
void add_list_meanings(Meanings& table);
void add_cell_meanings(Meanings& table);
void add_scattering_meanings(Meanings& table);
void add_diagonal_meanings(Meanings& table);
void add_bit_meanings(Meanings& table);
void add_colour_meanings(Meanings& table);
void add_filter_meanings(Meanings& table);

// The list with `item` at `index`, or appended if that is null.
List with_item(Emitter& emitter, const List& list, Value* index, Value* item);

}  // namespace cleave::tensorflow_format
