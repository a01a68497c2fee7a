// Rules for models that arrive quantised. They raise each form to the operators of ops/quantised.h.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// QDQ, QOperator and dynamic quantisation become QuantisedMatMul and QuantisedConv.
Rules quantised_product_rules();
// One of those. It spells ONNX Runtime's other quantised operators as QDQ.
Rule qlinear_operator_rule();

}  // namespace cleave
