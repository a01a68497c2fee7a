// What a model writes and reads again on its next call. Each such tensor is an input and an output.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace cleave {

inline std::string next_state_name(const std::string& input) { return input + ".next"; }

// Callers usually start state at zeros, so they are told where the model was saved with anything else.
inline void note_first_state(const std::string& input, const Tensor& saved, std::vector<std::string>& warnings) {
  const Bytes bytes = saved.bytes();
  if (std::ranges::all_of(bytes.text(), [](char byte) { return byte == 0; })) return;
  warnings.push_back(format("the state \"{}\" was not saved as zeros: feed its saved value first, and then \"{}\"",
                            input, next_state_name(input)));
}

}  // namespace cleave
