// Rules for models that arrive quantised. They raise each form to the operators of ops/quantised.h.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// QDQ, QOperator and dynamic quantisation become QuantisedMatMul and QuantisedConv.
Rules quantised_product_rules();

}  // namespace cleave
