// CachedAttention: a decoder's causal attention, with the caches and the meaning of ONNX Runtime's GroupQueryAttention.
#pragma once

#include "operators/attention/attention.h"

namespace cleave {
namespace abi {

// T is the type of the caches' elements.
namespace cached_attention {
inline constexpr auto kQuery = required(0, "the query");
template <class T>
inline constexpr auto kPastKey = required<T>(1, "the past key");
template <class T>
inline constexpr auto kPastValue = required<T>(2, "the past value");
inline constexpr auto kLastPositions = required<int32_t>(3, "the last positions");
inline constexpr auto kTotalLength = required<int32_t>(4, "the total length");
inline constexpr auto kKey = optional(5, "the key");
inline constexpr auto kValue = optional(6, "the value");
inline constexpr auto kCos = optional(7, "the cosines");
inline constexpr auto kSin = optional(8, "the sines");
inline constexpr auto kSinks = optional(9, "the sinks");
template <class T>
inline constexpr auto kPresentKey = required<T>(1, "the present key");
template <class T>
inline constexpr auto kPresentValue = required<T>(2, "the present value");

inline constexpr Setting<int64_t> kWindow{"window", 0};
inline constexpr Setting<bool> kSlidingCache{"sliding_cache", false};
inline constexpr Setting<float> kSoftCap{"soft_cap", 0};
inline constexpr Setting<bool> kInterleaved{"interleaved", false};

template <class T>
inline constexpr auto kInputs =
    list_of<Port>(kQuery, kPastKey<T>, kPastValue<T>, kLastPositions, kTotalLength, kKey, kValue, kCos, kSin, kSinks);
template <class T>
inline constexpr auto kOutputs = list_of<Port>(kOutput, kPresentKey<T>, kPresentValue<T>);
inline constexpr auto kAttributes =
    list_of<AnySetting>(kHeads, attention::kKvHeads, kHeadSize, attention::kScale, kWindow, kSlidingCache, kSoftCap,
                        kInterleaved, attention::kInt16, kTiles);
}  // namespace cached_attention

inline constexpr OperatorSpec kCachedAttention{"CachedAttention", cached_attention::kInputs<float>,
                                               cached_attention::kOutputs<float>, cached_attention::kAttributes};
// The caches are rounded as they are stored. A step sees its own new tokens unrounded.
inline constexpr OperatorSpec kCachedAttentionFp16{"CachedAttentionFp16", cached_attention::kInputs<Float16>,
                                                   cached_attention::kOutputs<Float16>, cached_attention::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef CachedAttention;
extern const OpDef CachedAttentionFp16;
}  // namespace op

std::vector<Rule> cached_attention_rules();
// No other rule knows of CachedAttentionFp16, so these must come last.
std::vector<Rule> fp16_cache_rules();

}  // namespace cleave
