// CachedAttention: a decoder's causal attention, with the caches and the meaning of ONNX Runtime's GroupQueryAttention.
#pragma once

#include "operators/attention/attention.h"

namespace cleave {
namespace abi {

namespace cached_attention {
inline constexpr auto kQuery = required(0, "the query");
inline constexpr auto kPastKey = required(1, "the past key");
inline constexpr auto kPastValue = required(2, "the past value");
inline constexpr auto kLastPositions = required<int32_t>(3, "the last positions");
inline constexpr auto kTotalLength = required<int32_t>(4, "the total length");
inline constexpr auto kKey = optional(5, "the key");
inline constexpr auto kValue = optional(6, "the value");
inline constexpr auto kCos = optional(7, "the cosines");
inline constexpr auto kSin = optional(8, "the sines");
inline constexpr auto kSinks = optional(9, "the sinks");
inline constexpr auto kPresentKey = required(1, "the present key");
inline constexpr auto kPresentValue = required(2, "the present value");

inline constexpr Setting<int64_t> kWindow{"window", 0};
inline constexpr Setting<bool> kSlidingCache{"sliding_cache", false};
inline constexpr Setting<float> kSoftCap{"soft_cap", 0};
inline constexpr Setting<bool> kInterleaved{"interleaved", false};

inline constexpr auto kInputs =
    list_of<Port>(kQuery, kPastKey, kPastValue, kLastPositions, kTotalLength, kKey, kValue, kCos, kSin, kSinks);
inline constexpr auto kOutputs = list_of<Port>(kOutput, kPresentKey, kPresentValue);
inline constexpr auto kAttributes =
    list_of<AnySetting>(kHeads, attention::kKvHeads, kHeadSize, attention::kScale, kWindow, kSlidingCache, kSoftCap,
                        kInterleaved, attention::kInt16, kTiles);
}  // namespace cached_attention

inline constexpr OperatorSpec kCachedAttention{"CachedAttention", cached_attention::kInputs, cached_attention::kOutputs,
                                               cached_attention::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef CachedAttention;
}  // namespace op

std::vector<Rule> cached_attention_rules();

}  // namespace cleave
