// Spells a node as one operator of a given opset.
#pragma once

#include <optional>
#include <string>

#include "ir/node.h"

namespace cleave::onnx_format {

struct Spelling {
  // One of the node's inputs, a constant that only this opset needs, or neither for an omitted input.
  struct Operand {
    Value* value = nullptr;
    std::optional<Tensor> filler;

    bool is_present() const { return value != nullptr || filler.has_value(); }
  };

  std::string name;
  std::vector<Operand> inputs;
  Attributes attributes;
};

// Throws Error with the reason if there is no such spelling. Attributes at their defaults are left out.
Spelling spell(const Node& node, int opset);
// Throws Error if the opset does not allow the node's element types.
void check_types(const Node& node, const Spelling& spelling, int opset);

}  // namespace cleave::onnx_format
