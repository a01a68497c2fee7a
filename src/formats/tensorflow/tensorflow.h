// Reads TensorFlow's graphs, MetaGraphs and SavedModels, without TensorFlow.
#pragma once

#include "formats/common/read_result.h"
#include "formats/common/translation.h"

namespace cleave::tensorflow_format {

// By content. True for a lone checkpoint too, for which `read` has advice.
bool recognises(const std::string& path);

ReadResult read(const std::string& path, TranslationRequest& request);

}  // namespace cleave::tensorflow_format
