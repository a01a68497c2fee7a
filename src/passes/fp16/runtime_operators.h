// ONNX Runtime's own operators that have an fp16 form. They are opaque, so only a rule that names them converts them.
#pragma once

#include <algorithm>

#include "ops/foreign.h"
#include "ops/group_query_attention.h"

namespace cleave {

// All their float operands are of one type.
inline std::vector<const OpDef*> runtime_fp16_operators() {
  return {&matmul_nbits(), &gqa::op(), &opaque_op("com.microsoft", "GatherBlockQuantized"),
          &opaque_op("com.microsoft", "RotaryEmbedding")};
}

inline bool has_runtime_fp16_form(const Node& node) {
  // The scales of a quantised cache are always float32.
  if (node.is(gqa::op())) return node.inputs().size() <= gqa::kInputCount;
  return std::ranges::count(runtime_fp16_operators(), &node.op()) > 0;
}

}  // namespace cleave
