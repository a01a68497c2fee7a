// --data for any command. Beside arrays and pictures, a model in a folder for onnxruntime-genai takes text.
#pragma once

#include "compiler/source.h"
#include "quantise/samples.h"

namespace cleave {

// As read_samples. A .txt or .md file, or a folder that has only such samples, is cut into runs of tokens. The source
// must outlive the result.
Samples samples_for(const Source& source, const std::string& data);

}  // namespace cleave
