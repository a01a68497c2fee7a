// Attention, on heads that may lie in a packed projection, and AttentionInt8, which rounds its queries and keys.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace attention {
inline constexpr auto kQuery = required(0, "the query");
inline constexpr auto kKey = required(1, "the key");
inline constexpr auto kValue = required(2, "the value");
inline constexpr auto kBias = optional(3, "the bias");
inline constexpr auto kKeep = optional(4, "the mask");
inline constexpr Setting<int64_t> kKvHeads{"kv_heads"};
inline constexpr Setting<int64_t> kValueSize{"value_size"};
inline constexpr Setting<float> kScale{"scale", 1};
inline constexpr Setting<float> kFill{"fill", 0};
inline constexpr Setting<bool> kZeroUndefinedRows{"zero_undefined_rows", false};
// Leave to multiply 16-bit integers.
inline constexpr Setting<bool> kInt16{"int16", false};
inline constexpr auto kInputs = list_of<Port>(kQuery, kKey, kValue, kBias, kKeep);
inline constexpr auto kAttributes = list_of<AnySetting>(kHeads, kKvHeads, kHeadSize, kValueSize, kOffsets, kScale,
                                                        kFill, kZeroUndefinedRows, kInt16, kTiles);

// For AttentionInt8.
inline constexpr auto kKeyCentre = optional(5, "the keys' centre");
inline constexpr auto kSigns = optional(6, "the signs");
inline constexpr int64_t kRotation = 64;
inline constexpr auto kInt8Inputs = list_of<Port>(kInputs, kKeyCentre, kSigns);
}  // namespace attention

inline constexpr OperatorSpec kAttention{"Attention", attention::kInputs, kOneOutput, attention::kAttributes};
inline constexpr OperatorSpec kAttentionInt8{"AttentionInt8", attention::kInt8Inputs, kOneOutput,
                                             attention::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef PackedAttention;
extern const OpDef AttentionInt8;
}  // namespace op

std::vector<Rule> attention_kernel_rules();

}  // namespace cleave
