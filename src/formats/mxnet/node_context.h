// One MXNet node while it is translated, and the table of converters.
#pragma once

#include "aten/expr.h"
#include "formats/common/emitter.h"
#include "formats/common/names.h"
#include "formats/mxnet/symbol.h"

namespace cleave::mxnet_format {

class NodeContext final : public Emitter {
 public:
  NodeContext(Graph& graph, const SymbolNode& source, const Values& operands)
      : Emitter(graph, std::make_shared<Origin>(Origin{source.name, source.op})),
        node(source),
        inputs(exprs_of(*this, operands)) {}

  // Throws Error if the node has no such input.
  Expr input(size_t index) const {
    if (index >= inputs.size()) fail("it has only {} inputs", inputs.size());
    return inputs[index];
  }
  // The attribute, counted from the front of the first input.
  int64_t axis(const std::string& key, std::optional<int64_t> fallback = std::nullopt) const {
    return normalise_axis(node.integer(key, fallback), input(0)->rank());
  }

  const SymbolNode& node;
  const Exprs inputs;

 private:
  // While this exists, aten's functions add their nodes to it.
  aten::Recording recording_{*this};
};

// Gives the node's outputs, or the first few of them.
using Converter = Exprs (*)(NodeContext& context);
using Converters = NameTable<Converter>;

// Each family is in a file of its own.
void add_math_converters(Converters& table);
void add_shape_converters(Converters& table);
void add_layer_converters(Converters& table);
void add_image_converters(Converters& table);
void add_sequence_converters(Converters& table);
void add_detection_converters(Converters& table);

}  // namespace cleave::mxnet_format
