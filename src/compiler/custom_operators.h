// Replaces the operators that no runtime has: those that the user defines, and exporters' own.
#pragma once

#include "cleave/source.h"
#include "formats/common/read_result.h"

namespace cleave {

// Raises the model's opset as far as the translation needs. Nodes that resist are marked as unsupported.
void translate_custom_operators(ReadResult& source, const SourceOptions& options);

}  // namespace cleave
