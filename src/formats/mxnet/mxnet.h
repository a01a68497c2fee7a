// Reads MXNet's NAME-symbol.json and its weights, without MXNet.
#pragma once

#include "formats/common/read_result.h"
#include "formats/common/translation.h"

namespace cleave::mxnet_format {

// `path` is the graph, or a file of weights beside it.
ReadResult read(const std::string& path, TranslationRequest& request);

// The model's weights, from however many files, as the bytes of one .params file.
std::string joined_params(const std::string& path, const SourceOptions& options);

}  // namespace cleave::mxnet_format
