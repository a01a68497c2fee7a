// Operators that the user defines, as ONNX functions in text form.
#pragma once

#include <string>
#include <vector>

#include "passes/opaque_nodes.h"

namespace cleave::onnx_format {

// Inlines the function that has a node's operator name. One in the node's own domain goes before one in any other.
// Throws Error for a file that does not parse.
Translator defined_operators(const std::vector<std::string>& paths);

}  // namespace cleave::onnx_format
