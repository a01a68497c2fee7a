// Keeps large tensors out of the process's own memory.
#pragma once

#include "tensor/tensor.h"

namespace cleave {

// Turns each into a view of one mapped file, which has no name, and lies under `folder` for as long as any of them
// lives. Strings stay where they are.
void spill(std::span<Tensor* const> tensors, const std::string& folder);

}  // namespace cleave
