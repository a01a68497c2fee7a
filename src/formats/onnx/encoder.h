// Turns a Model into ONNX's messages, all but the weights, which the writer streams.
#pragma once

#include <onnx/onnx_pb.h>

#include "ir/model.h"

namespace cleave::onnx_format {

struct Weight {
  std::string name;
  Tensor tensor;
};

// Returns the main graph's initializers. Those of subgraphs are among them.
std::vector<Weight> encode(const Model& model, onnx::ModelProto& proto, bool makes_chains);

}  // namespace cleave::onnx_format
