// NumPy's .npy and .npz files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace cleave {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Either byte order and either memory order. Throws Error for anything but numbers and strings;
// nothing is ever unpickled.
Tensor decode_npy(const Bytes& file);
std::string encode_npy(const Tensor& tensor);

// Compressed or not. A lone .npy file is accepted too, as one array with an empty name.
NamedTensors read_npz(const std::string& path);
void write_npz(const NamedTensors& arrays, const std::string& path);

}  // namespace cleave
