// The changes of form in ONNX's history that raising and lowering both need.
#pragma once

#include <array>
#include <string_view>

#include "ops/attribute_keys.h"

// Attributes that only old opsets have.
namespace cleave::attr::legacy {

inline constexpr Attr<bool> kBroadcast{"broadcast"};
inline constexpr Attr<Ints> kConsumedInputs{"consumed_inputs"};
inline constexpr Attr<float> kHeightScale{"height_scale"};
inline constexpr Attr<bool> kIsTest{"is_test"};
inline constexpr Attr<bool> kOutputSequence{"output_sequence"};
inline constexpr Attr<std::vector<float>> kScales{"scales"};
inline constexpr Attr<bool> kSpatial{"spatial"};
inline constexpr Attr<float> kWidthScale{"width_scale"};

}  // namespace cleave::attr::legacy

namespace cleave::onnx_format {

// An attribute that became an input.
struct MovedAttribute {
  enum Kind : uint8_t { kInts, kOneInt, kScalarInt, kFloats, kScalarFloat, kScalarLikeData };

  std::string_view op;  // A prefix, if it ends in '*'.
  std::string_view attribute;
  size_t input;
  int since;
  Kind kind;

  bool applies_to(std::string_view name, int opset) const {
    if (name == "ReduceSum" && op == "Reduce*") return false;
    return opset < since && (op.ends_with('*') ? name.starts_with(op.substr(0, op.size() - 1)) : name == op);
  }
};

inline constexpr auto kMovedAttributes = std::to_array<MovedAttribute>({
    {"Clip", "min", 1, 11, MovedAttribute::kScalarLikeData},
    {"Clip", "max", 2, 11, MovedAttribute::kScalarLikeData},
    {"DFT", "axis", 2, 20, MovedAttribute::kScalarInt},
    {"Dropout", "ratio", 1, 12, MovedAttribute::kScalarFloat},
    {"Pad", "pads", 1, 11, MovedAttribute::kInts},
    {"Pad", "value", 2, 11, MovedAttribute::kScalarLikeData},
    {"ReduceSum", "axes", 1, 13, MovedAttribute::kInts},
    {"Reduce*", "axes", 1, 18, MovedAttribute::kInts},
    {"Slice", "starts", 1, 10, MovedAttribute::kInts},
    {"Slice", "ends", 2, 10, MovedAttribute::kInts},
    {"Slice", "axes", 3, 10, MovedAttribute::kInts},
    {"Split", "split", 1, 13, MovedAttribute::kInts},
    {"Squeeze", "axes", 1, 13, MovedAttribute::kInts},
    {"TopK", "k", 1, 10, MovedAttribute::kOneInt},
    {"Unsqueeze", "axes", 1, 13, MovedAttribute::kInts},
    {"Upsample", "scales", 1, 9, MovedAttribute::kFloats},
});

inline constexpr int kFirstOpsetWithVariadicBroadcast = 8;
inline constexpr int kFirstOpsetWithNegativeAxes = 11;
inline constexpr int kFirstOpsetWithDropoutMask = 12;
inline constexpr int kFirstOpsetWithAxisSoftmax = 13;
inline constexpr int kFirstOpsetWithResizeModes = 11;
inline constexpr int kFirstOpsetWithRoiAlignModes = 16;
inline constexpr int kFirstOpsetWithNewGridSampleModes = 20;
inline constexpr int kFirstOpsetWithChannelGroupNorm = 21;

inline bool is_softmax(std::string_view name) { return name == "Softmax" || name == "LogSoftmax" || name == "Hardmax"; }

}  // namespace cleave::onnx_format
