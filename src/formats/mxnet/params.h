// Files of named arrays: .params and .nd.
#pragma once

#include "tensor/npy.h"

namespace cleave::mxnet_format {

// Dense arrays are views of the file. Throws Error for anything out of bounds.
NamedTensors read_params(const std::string& path);
std::string encode_params(const NamedTensors& arrays);

// By MXNet's number or name. Throws Error for an unknown one.
DType dtype_from_mxnet(std::string_view name);

}  // namespace cleave::mxnet_format
