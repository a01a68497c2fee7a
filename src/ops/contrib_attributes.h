// The attributes that only the operators of com.microsoft and ai.onnx.ml have.
#pragma once

#include "ops/attribute_keys.h"

namespace cleave::attr::contrib {

inline constexpr Attr<int64_t> kAccuracyLevel{"accuracy_level"};
inline constexpr Attr<int64_t> kActivation{"activation"};
inline constexpr Attr<int64_t> kBits{"bits"};
inline constexpr Attr<Ints> kCatsInt64s{"cats_int64s"};
inline constexpr Attr<std::vector<std::string>> kCatsStrings{"cats_strings"};
inline constexpr Attr<bool> kChannelsLast{"channels_last"};
inline constexpr Attr<bool> kDoRotary{"do_rotary"};
inline constexpr Attr<int64_t> kGatherAxis{"gather_axis"};
inline constexpr Attr<int64_t> kGroups{"groups"};
inline constexpr Attr<Ints> kInputdimensions{"inputdimensions"};
inline constexpr Attr<int64_t> kK{"K"};
inline constexpr Attr<float> kMaskFilterValue{"mask_filter_value"};
inline constexpr Attr<int64_t> kN{"N"};
inline constexpr Attr<int64_t> kNTargets{"n_targets"};
inline constexpr Attr<Ints> kQkvHiddenSizes{"qkv_hidden_sizes"};
inline constexpr Attr<int64_t> kTargets{"targets"};
inline constexpr Attr<bool> kTransBatchA{"transBatchA"};
inline constexpr Attr<bool> kTransBatchB{"transBatchB"};
inline constexpr Attr<bool> kUnidirectional{"unidirectional"};

}  // namespace cleave::attr::contrib
