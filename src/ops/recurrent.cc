// Recurrent layers. ONNX's schemas give their types.
#include "ops/ops.h"

namespace cleave {
namespace {

OpDef recurrent(std::string_view name, int max_inputs, const AttributeSchema& own = {}) {
  const AttributeSchema common{optional(attr::kHiddenSize),     optional(attr::kDirection),
                               optional(attr::kLayout),         optional(attr::kClip),
                               optional(attr::kActivations),    optional(attr::kActivationAlphas),
                               optional(attr::kActivationBetas)};
  return {.name = name, .min_inputs = 3, .max_inputs = max_inputs, .attributes = common.with(own)};
}

}  // namespace

const OpDef op::LSTM = recurrent("LSTM", 8, {optional(attr::kInputForget)});
const OpDef op::GRU = recurrent("GRU", 6, {optional(attr::kLinearBeforeReset)});
const OpDef op::RNN = recurrent("RNN", 6);

}  // namespace cleave
