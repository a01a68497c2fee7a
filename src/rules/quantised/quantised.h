// Rules for models that arrive quantised. They raise each form to the operators of ops/quantised.h.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// QDQ, QOperator and dynamic quantisation become QuantisedMatMul and QuantisedConv.
Rules quantised_product_rules();
// The first step of those: the QOperator form becomes QDQ. That is all that a target needs which takes QDQ.
Rules qoperator_rules();

}  // namespace cleave
