// The attributes that only the `ai.cleave` operators have.
#pragma once

#include "ops/attribute_keys.h"

namespace cleave::attr {

inline constexpr Attr<std::string> kActivation{"activation"};
inline constexpr Attr<float> kActivationAlpha{"activation_alpha"};
inline constexpr Attr<float> kActivationBeta{"activation_beta"};
inline constexpr Attr<bool> kCentre{"centre"};
inline constexpr Attr<int64_t> kChannels{"channels"};
inline constexpr Attr<Ints> kFactors{"factors"};
inline constexpr Attr<int64_t> kGroups{"groups"};
inline constexpr Attr<int64_t> kHeadSize{"head_size"};
inline constexpr Attr<bool> kInt16{"int16"};
inline constexpr Attr<Ints> kLeftPerm{"left_perm"};
inline constexpr Attr<std::string> kNormActivation{"norm_activation"};
inline constexpr Attr<float> kNormActivationAlpha{"norm_activation_alpha"};
inline constexpr Attr<float> kNormActivationBeta{"norm_activation_beta"};
inline constexpr Attr<float> kNormEpsilon{"norm_epsilon"};
inline constexpr Attr<int64_t> kNormGroups{"norm_groups"};
inline constexpr Attr<Ints> kOffsets{"offsets"};
inline constexpr Attr<Ints> kOutputPerm{"output_perm"};
inline constexpr Attr<bool> kOutputSum{"output_sum"};
inline constexpr Attr<Ints> kRightPerm{"right_perm"};
inline constexpr Attr<bool> kTiles{"tiles"};
inline constexpr Attr<int64_t> kUpsample{"upsample"};
inline constexpr Attr<int64_t> kValueSize{"value_size"};

}  // namespace cleave::attr
