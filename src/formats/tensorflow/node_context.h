// One TensorFlow node while it is translated, and the table of converters.
#pragma once

#include "aten/expr.h"
#include "formats/common/names.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/operand.h"

namespace cleave::tensorflow_format {

// Each getter throws Error if the node has no such input. While it exists, aten's functions add their nodes to it.
class NodeContext final : public Emitter {
 public:
  NodeContext(Graph& graph, std::shared_ptr<const Origin> origin, const NodeDef& definition, Operands operands)
      : Emitter(graph, std::move(origin)),
        node(definition),

        operands_(std::move(operands)) {}

  size_t input_count() const { return operands_.size(); }
  Expr input(size_t index) { return {*this, operand(index).tensor()}; }
  Exprs inputs();
  const List& list_input(size_t index) const;
  // For inputs that must be known now.
  Ints known(size_t index) const;
  int64_t known_one(size_t index) const;
  double known_number(size_t index) const;

  // One element of an integer vector, as a size.
  Expr element(Expr vector, int64_t index) { return pack(*this, {slice(vector, 0, index, index + 1)}); }

  const NodeDef& node;
  // Set if the graph needs only one of the outputs. A converter may then leave the others null.
  std::optional<int> sole_output;

 private:
  const Operand& operand(size_t index) const;

  Operands operands_;
  aten::Recording recording_{*this};
};

// Gives the node's outputs, or the first few of them.
using Converter = Operands (*)(NodeContext& context);
using Converters = NameTable<Converter>;

// Null if the operator has no translation.
Converter converter_for(std::string_view op);

// Each family is in a file of its own.
void add_math_converters(Converters& table);
void add_reduction_converters(Converters& table);
void add_shape_converters(Converters& table);
void add_indexing_converters(Converters& table);
void add_window_converters(Converters& table);
void add_image_converters(Converters& table);
void add_detection_converters(Converters& table);
void add_list_converters(Converters& table);
void add_cell_converters(Converters& table);
void add_scattering_converters(Converters& table);
void add_diagonal_converters(Converters& table);
void add_bit_converters(Converters& table);
void add_colour_converters(Converters& table);
void add_filter_converters(Converters& table);

// The list with `item` at `index`, or appended if that is null.
List with_item(const List& list, Expr index, Expr item);

}  // namespace cleave::tensorflow_format
