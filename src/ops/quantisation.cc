// Quantisation. ONNX's schemas give the types; these entries exist so that rules can recognise the operators.
#include "ops/ops.h"

namespace cleave {

const OpDef op::QuantizeLinear{.name = "QuantizeLinear", .min_inputs = 2, .max_inputs = 3, .traits = kDiscontinuous};

const OpDef op::DequantizeLinear{.name = "DequantizeLinear", .min_inputs = 2, .max_inputs = 3};

const OpDef op::DynamicQuantizeLinear{
    .name = "DynamicQuantizeLinear", .min_inputs = 1, .max_inputs = 1, .traits = kDiscontinuous};

}  // namespace cleave
