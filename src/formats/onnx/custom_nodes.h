// The nodes that PyTorch's exporters wrote where ONNX had no operator, as standard ones.
#pragma once

#include <map>
#include <string>

#include "passes/opaque_nodes.h"

namespace cleave::onnx_format {

// `assumptions` holds what the user says of facts that the file leaves out. Throws UsageError for one that is unknown.
Translator exporters_operators(const std::map<std::string, std::string>& assumptions);

// Standard nodes that the reader had to leave opaque: for want of the types that a custom node gives, or because they
// are older than opset 7. Worth offering only once a custom node is gone, since the model may then need a newer opset.
Translator leftover_standard_operators(int source_opset);

}  // namespace cleave::onnx_format
