// Quantisation. ONNX's schemas give the types; these entries exist so that rules can recognise the operators.
#include "ops/ops.h"

namespace cleave {

const OpDef op::QuantizeLinear{
    .name = "QuantizeLinear",
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = kNoFp16Form | kDiscontinuous,
    .attributes = {optional(attr::kAxis), optional(attr::kBlockSize), optional(attr::kOutputDtype),
                   optional(attr::kPrecision), optional(attr::kSaturate)}};

const OpDef op::DequantizeLinear{
    .name = "DequantizeLinear",
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = kNoFp16Form,
    .attributes = {optional(attr::kAxis), optional(attr::kBlockSize), optional(attr::kOutputDtype)}};

const OpDef op::DynamicQuantizeLinear{
    .name = "DynamicQuantizeLinear", .min_inputs = 1, .max_inputs = 1, .traits = kNoFp16Form | kDiscontinuous};

}  // namespace cleave
