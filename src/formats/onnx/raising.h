// Brings a node of any opset to the newest form of its operator, so that no rule tests a version.
#pragma once

#include <string>

#include "ir/builder.h"

namespace cleave::onnx_format {

// Sets the spec's operator, and adapts its inputs and attributes. A node whose meaning we are not sure of is left as
// it is, and made opaque.
void raise(const std::string& name, int opset, NodeSpec& spec, Builder& builder);

}  // namespace cleave::onnx_format
