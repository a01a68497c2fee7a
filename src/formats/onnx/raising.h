// Brings a node of any opset to the newest form of its operator, so that no rule tests a version.
#pragma once

#include <string>

#include "ir/builder.h"

namespace cleave::onnx_format {

inline constexpr int kOldestRaisedOpset = 6;

// Sets the spec's operator, and adapts its inputs and attributes. A node whose meaning we are not sure of is left as
// it is, and made opaque.
void raise(const std::string& name, int opset, NodeSpec& spec, Builder& builder);

// Before opset 12 ONNX Runtime leaves Dropout's mask at zero, and since then it sets it. Appends nodes that give the
// old outputs. Empty for any other node.
std::optional<Values> expand_old_dropout(const NodeSpec& spec, int opset, Graph& graph);

}  // namespace cleave::onnx_format
