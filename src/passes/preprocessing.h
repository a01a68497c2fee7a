// Bakes --mean, --scale and --reverse-channels into a graph. The shared rules then fold them into the first layer.
#pragma once

#include <functional>

#include "cleave/compile.h"
#include "ir/builder.h"

namespace cleave {

void add_preprocessing(Graph& graph, const Edits& edits);

// What read a graph's input reads `build`'s result instead.
void insert_after_input(Value& input, const std::function<Value*(Builder&)>& build);

}  // namespace cleave
