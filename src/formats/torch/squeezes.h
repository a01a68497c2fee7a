// PyTorch's squeeze drops an axis whenever its size is 1, but the tracer takes a size that varies to be other than 1.
// So the traced rank, which the translation has, may not be the one that a run would have.
#pragma once

#include <unordered_map>

#include "aten/call.h"
#include "formats/common/checks.h"

namespace cleave::torch_format {

// For each value, the axes that PyTorch would lack where their size is 1.
using DoubtfulAxes = std::unordered_map<const Value*, Ints>;

// Returns what stands for the result of a call of squeeze.
aten::Expr note_squeeze(const aten::Call& call, aten::Expr result, Checks& checks, DoubtfulAxes& doubtful);

// Once the graph has its outputs. An output loses such axes as it does in PyTorch. An operator whose result would
// depend on the rank gets a check that the size is not 1.
void settle_doubtful_axes(DoubtfulAxes doubtful, Checks& checks);

}  // namespace cleave::torch_format
