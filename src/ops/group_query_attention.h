// ONNX Runtime's GroupQueryAttention, which onnxruntime-genai's models have. It is opaque, since no standard operator
// can update a cache in place.
#pragma once

#include "ops/ops.h"

namespace cleave::gqa {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCos,
  kSin,
  kPositionIds,
  kBias,
  kSinks,
  kInputCount
};

inline constexpr Attr<bool> kCausal{"causal"};
inline constexpr Attr<int64_t> kLocalWindowSize{"local_window_size"};
inline constexpr Attr<bool> kRotaryInterleaved{"rotary_interleaved"};
inline constexpr Attr<bool> kSlidingWindowCache{"sliding_window_cache"};
inline constexpr Attr<int64_t> kSmoothSoftmax{"smooth_softmax"};

inline const OpDef& op() {
  static const OpDef& definition = opaque_op("com.microsoft", "GroupQueryAttention");
  return definition;
}

// Empty unless it follows from the width of the result.
inline std::optional<int64_t> head_size_of(const Node& node) {
  if (!node.output()->has_rank(3)) return std::nullopt;
  const int64_t width = node.output()->dim(2).constant().value_or(0);
  const int64_t heads = node.get_or(attr::kNumHeads, 0);
  return width > 0 && heads > 0 && width % heads == 0 ? std::optional(width / heads) : std::nullopt;
}

}  // namespace cleave::gqa
