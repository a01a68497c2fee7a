// Reads MXNet's NAME-symbol.json and its weights, without MXNet.
#pragma once

#include "formats/common/read_result.h"
#include "formats/common/translation.h"

namespace cleave::mxnet_format {

// By content. True for a file of weights too, whose graph `read` looks for beside it.
bool recognises(const std::string& path);

ReadResult read(const std::string& path, TranslationRequest& request);

// The model's weights, from however many files, as the bytes of one .params file.
std::string joined_params(const std::string& path, const SourceOptions& options);

}  // namespace cleave::mxnet_format
