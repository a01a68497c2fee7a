// Steps over the weights inside a model's file, so that protobuf does not copy them.
#pragma once

#include <string>
#include <string_view>

namespace cleave::onnx_format {

// The numbers of the fields on the way from a model to its weights.
inline constexpr int kModelGraph = 7;
inline constexpr int kGraphNode = 1;
inline constexpr int kGraphInitializer = 5;
inline constexpr int kNodeAttribute = 5;
inline constexpr int kAttributeTensor = 5;
inline constexpr int kAttributeGraph = 6;
inline constexpr int kTensorFloatData = 4;
inline constexpr int kTensorRawData = 9;
inline constexpr int kTensorExternalData = 13;

inline constexpr int kDeepestSubgraph = 32;

// Where a tensor's bytes lie in the model file is recorded under this key of its external data, as "offset length".
inline constexpr std::string_view kInlineKey = "cleave.inline";

// The serialised ModelProto with the bytes of each large tensor replaced by their place in `model`.
// Throws Error if it is not protobuf, or ends early.
std::string without_weights(std::string_view model);

}  // namespace cleave::onnx_format
