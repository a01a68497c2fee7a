// Makes one custom node of each part of a graph that a file in the form of Model Optimizer's names.
#pragma once

#include <list>

#include "formats/tensorflow/interface.h"

namespace cleave::tensorflow_format {

// The operator of such a node. Its inputs are its own, and then the outputs that it replaces, which give their types.
// The attribute "_inputs" counts the former.
inline constexpr std::string_view kCustomOp = "_Custom";

// Does nothing if `config` is empty. Returns the new nodes' definitions, which must outlive the graph's use.
std::list<NodeDef> collapse(FlatGraph& graph, Interface& interface, const std::string& config);

}  // namespace cleave::tensorflow_format
