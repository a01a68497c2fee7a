// One MXNet node while it is translated, and the table of translations.
#pragma once

#include "aten/expr.h"
#include "formats/common/emitter.h"
#include "formats/common/names.h"
#include "formats/mxnet/symbol.h"

namespace cleave::mxnet_format {

class Call final : public Emitter {
 public:
  Call(Graph& graph, const SymbolNode& source, Values operands)
      : Emitter(graph, std::make_shared<Origin>(Origin{source.name, source.op})),
        node(source),
        inputs(std::move(operands)) {}

  // Throws Error if the node has no such input.
  Value* input(size_t index) const {
    if (index >= inputs.size()) fail("it has only {} inputs", inputs.size());
    return inputs[index];
  }
  // The attribute, counted from the front of the first input.
  int64_t axis(const std::string& key, std::optional<int64_t> fallback = std::nullopt) const {
    return normalise_axis(node.integer(key, fallback), input(0)->rank());
  }

  const SymbolNode& node;
  const Values inputs;

 private:
  // Formulas in Exprs add their nodes to this call.
  aten::Recording recording_{*this};
};

// Gives the node's outputs, or the first few of them.
using Meaning = Values (*)(Call& call);
using Meanings = NameTable<Meaning>;

// A file to a family.
void add_math_meanings(Meanings& table);
void add_shape_meanings(Meanings& table);
void add_layer_meanings(Meanings& table);
void add_image_meanings(Meanings& table);
void add_sequence_meanings(Meanings& table);
void add_detection_meanings(Meanings& table);

}  // namespace cleave::mxnet_format
