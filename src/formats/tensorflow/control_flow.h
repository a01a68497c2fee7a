// Builds If and Loop from functions that translate their parts, for the control flow of both TensorFlow 1 and 2.
#pragma once

#include <functional>

#include "formats/tensorflow/operand.h"

namespace cleave::tensorflow_format {

using Branch = std::function<Operands(Graph& graph)>;
// If the predicate is known, only the branch that it chooses is translated.
Operands add_conditional(Emitter& emitter, Value* predicate, const Branch& if_true, const Branch& if_false);

using Step = std::function<Operands(Graph& graph, const Operands& state)>;
// Tests before each pass. Either step may be translated several times, until the state's types settle.
Operands add_loop(Emitter& emitter, const Operands& initial, const Step& condition, const Step& body);

}  // namespace cleave::tensorflow_format
