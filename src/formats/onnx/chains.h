// Joins runs of `ai.cleave` nodes into Chains, whose bodies are those nodes.
#pragma once

#include <onnx/onnx_pb.h>

#include "ir/graph.h"

namespace cleave::onnx_format {

// `model` encodes `source`, and has the functions of its `ai.cleave` nodes already. Only the main graph changes.
void join_into_chains(const Graph& source, onnx::ModelProto& model);

// Whether this is the body of a Chain. The library needs none, but only through it can a reader see the steps.
bool is_chain(const onnx::FunctionProto& function);

// The node's type, but "Linear" for a step that calls "Linear_v2".
std::string operator_of(const onnx::NodeProto& node);

}  // namespace cleave::onnx_format
