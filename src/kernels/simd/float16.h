// Conversions between floats and float16, which round as ONNX's Cast does.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

using abi::Float16;
using Float16s = hn::Rebind<hwy::float16_t, Floats>;
using Float16Bits = hn::Rebind<uint16_t, Floats>;

// As lanes.load, for either type.
template <class Lanes>
HWY_INLINE Vector load_as_floats(Lanes lanes, const float* from) {
  return lanes.load(from);
}
HWY_INLINE Vector load_as_floats(AllLanes /*lanes*/, const Float16* from) {
  const auto bits = hn::LoadU(Float16Bits(), reinterpret_cast<const uint16_t*>(from));
  return hn::PromoteTo(Floats(), hn::BitCast(Float16s(), bits));
}
HWY_INLINE Vector load_as_floats(FirstLanes lanes, const Float16* from) {
  const auto bits = hn::LoadN(Float16Bits(), reinterpret_cast<const uint16_t*>(from), lanes.count);
  return hn::PromoteTo(Floats(), hn::BitCast(Float16s(), bits));
}

HWY_INLINE void convert(const Float16* from, int64_t count, float* to) {
  for_each_vector(count, [&](int64_t i, auto lanes) { lanes.store(load_as_floats(lanes, from + i), to + i); });
}

HWY_INLINE void convert(const float* from, int64_t count, Float16* to) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const auto rounded = hn::BitCast(Float16Bits(), hn::DemoteTo(Float16s(), lanes.load(from + i)));
    hn::StoreN(rounded, Float16Bits(), reinterpret_cast<uint16_t*>(to) + i, static_cast<size_t>(count - i));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
