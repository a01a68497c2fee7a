// Protobuf's wire format, as far as needed to step over weights instead of copying them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace cleave::onnx_format {

// Every protobuf library writes fields in order, so a model starts with its IR version.
inline constexpr char kIrVersionTag = 0x08;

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

// What precedes the payload of a length-delimited field.
std::string field_header(int number, uint64_t length);

}  // namespace cleave::onnx_format
