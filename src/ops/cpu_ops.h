// The `ai.cleave` operators, which our kernel library runs. They are a stored format: see docs/operators.md.
#pragma once

#include "ir/node.h"

#define CLEAVE_CPU_OPERATORS(X)

namespace cleave::op {
#define CLEAVE_DECLARE(Name) extern const OpDef Name;
CLEAVE_CPU_OPERATORS(CLEAVE_DECLARE)
#undef CLEAVE_DECLARE
}  // namespace cleave::op
