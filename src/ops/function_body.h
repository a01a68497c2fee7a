// An operator's definition in standard operators: its function body, its test oracle and its lowering.
#pragma once

#include <memory>

#include "ir/model.h"

namespace cleave {

// A model that computes what the node does, with one input for each of the node's, constants included, and only
// operators that can be written at its model's opset. An omitted input becomes one that nothing reads.
std::unique_ptr<Model> function_body(const Node& node);

// The node alone, with one input for each that it has and no sizes: what a runtime needs to run it on any data.
std::unique_ptr<Model> one_node_model(const Node& node, int opset);

}  // namespace cleave
