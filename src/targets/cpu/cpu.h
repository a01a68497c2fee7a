// The 16-bit rules of the `cpu` target.
#pragma once

#include "rewrite/rewriter.h"

namespace cleave {

// Why a node must stay in float32. It is empty if there is no reason.
using Exemption = std::function<std::string_view(const Node&)>;

// For a lowered graph. They change more than rounding, and are for `--precision fast` alone.
Rules int16_rules(const Exemption& exemption = nullptr);

// The integers and the scales that those rules make of packed weights. Throws Decline if they make none.
std::pair<Tensor, Tensor> int16_matrix(const Tensor& packed);

}  // namespace cleave
