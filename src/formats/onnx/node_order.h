// Sorts a file's nodes. ONNX demands topological order, but runtimes accept any, so some tools write others.
#pragma once

#include <onnx/onnx_pb.h>

#include <string_view>
#include <vector>

namespace cleave::onnx_format {

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Names = std::vector<std::string_view>;

// The node's inputs, and what its subgraphs read from outside.
Names names_read_by(const onnx::NodeProto& node);

// Keeps the file's order where it is valid. Throws Error for a cycle.
std::vector<const onnx::NodeProto*> in_topological_order(const NodeList& nodes);

}  // namespace cleave::onnx_format
