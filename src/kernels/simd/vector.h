// The vector type of the instruction set that this folder is being compiled for.
//
// Every file here is compiled once for each set, into the namespace CLEAVE_ISA. Only code between
// HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE uses the set's instructions, so an inline function from another header
// is the same in every build, whichever copy the linker keeps.
#pragma once

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/kernels.h"

// For loops of a constant length over arrays that are to live in registers.
#define CLEAVE_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using IntegerVector = hn::Vec<Integers>;
using Words = hn::RebindToUnsigned<Floats>;
using WordVector = hn::Vec<Words>;
using Shorts = hn::Repartition<int16_t, Floats>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr int64_t kFloatBytes = sizeof(float);
inline constexpr int64_t kVectorBytes = kLanes * kFloatBytes;
inline constexpr int64_t kLineFloats = kLineBytes / kFloatBytes;
static_assert(kPanel % kLanes == 0);

HWY_INLINE Vector zero() { return hn::Zero(Floats()); }
HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
// Packed operands are bytes, whatever numbers they hold.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const std::byte* from) {
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(from)));
}
template <class AnyVector>
HWY_INLINE void store_bytes(AnyVector value, std::byte* to) {
  const hn::Repartition<uint8_t, hn::DFromV<AnyVector>> bytes;
  hn::StoreU(hn::BitCast(bytes, value), bytes, reinterpret_cast<uint8_t*>(to));
}
// factor * x + addend
HWY_INLINE Vector mul_add(float factor, Vector x, Vector addend) { return hn::MulAdd(splat(factor), x, addend); }

// Into the level 2 cache. The address need not be valid.
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// These keep a NaN in `x`. On x86 the plain instructions do, given this order of operands.
template <class AnyVector>
HWY_INLINE AnyVector at_least(AnyVector x, AnyVector low) {
  return HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
template <class AnyVector>
HWY_INLINE AnyVector at_most(AnyVector x, AnyVector high) {
  return HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE Vector clamp(Vector x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }

// Two ways to reach memory with one interface, so that a loop's body is written once for its ragged end too.
struct AllLanes {
  static HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
  static HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
};

struct FirstLanes {
  HWY_INLINE Vector load(const float* from) const { return hn::LoadN(Floats(), from, count); }
  HWY_INLINE void store(Vector value, float* to) const {
    // AVX2's masked store takes 40 micro-operations on AMD's CPUs.
    if constexpr (kLanes == 8) {
      store_by_halves(value, to);
    } else {
      hn::StoreN(value, Floats(), to, count);
    }
  }

  // `count` is below the number of lanes, so each of its bits stands for one store.
  template <class AnyVector>
  HWY_INLINE void store_by_halves(AnyVector value, float* to) const {
    using Half = hn::Half<hn::DFromV<AnyVector>>;
    constexpr size_t kHalf = hn::MaxLanes(Half());
    auto rest = hn::LowerHalf(Half(), value);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, Half(), to);
      rest = hn::UpperHalf(Half(), value);
      to += kHalf;
    }
    if constexpr (kHalf > 1) store_by_halves(rest, to);
  }

  size_t count;
};

// Calls body(offset, lanes) for each vector of `count` floats.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, AllLanes());
  if (offset < count) body(offset, FirstLanes{static_cast<size_t>(count - offset)});
}

// The part of a vector that lies before the row's end, with zeros after it.
HWY_INLINE Vector load_until(const float* row, int64_t offset, int64_t count) {
  return hn::LoadN(Floats(), row + offset, static_cast<size_t>(std::max<int64_t>(count - offset, 0)));
}

// For runs too short to repay a call to memcpy.
HWY_INLINE void copy_floats(const float* from, int64_t count, float* to) {
  if (count < kLanes) {
    const FirstLanes lanes{static_cast<size_t>(count)};
    lanes.store(lanes.load(from), to);
    return;
  }
  for (int64_t offset = 0; offset < count - kLanes; offset += kLanes) store(load(from + offset), to + offset);
  store(load(from + count - kLanes), to + count - kLanes);
}

// Rows that lie `stride` elements apart.
template <class Element>
struct Strided {
  Element* data = nullptr;
  int64_t stride = 0;

  operator Strided<const Element>() const { return {data, stride}; }  // NOLINT(google-explicit-constructor)
  Element* row(int64_t index) const { return data + index * stride; }
  // Null stays null.
  Strided from(int64_t first_row, int64_t first_column) const {
    return {data != nullptr ? row(first_row) + first_column : nullptr, stride};
  }
};
using Rows = Strided<const float>;
using MutableRows = Strided<float>;
using PackedRows = Strided<const std::byte>;
using MutablePackedRows = Strided<std::byte>;

// Writes the sum of each column. Two chains of additions hide half of their latency.
HWY_INLINE void sum_rows(Rows from, int64_t rows, int64_t columns, float* to) {
  for_each_vector(columns, [&](int64_t i, auto lanes) {
    Vector even = zero();
    Vector odd = rows % 2 != 0 ? lanes.load(from.row(rows - 1) + i) : zero();
    for (int64_t row = 0; row + 1 < rows; row += 2) {
      even = hn::Add(even, lanes.load(from.row(row) + i));
      odd = hn::Add(odd, lanes.load(from.row(row + 1) + i));
    }
    lanes.store(hn::Add(even, odd), to + i);
  });
}

// Floats are their own packed form.
inline PackedRows as_packed(Rows rows) {
  return {reinterpret_cast<const std::byte*>(rows.data), rows.stride * kFloatBytes};
}
inline MutablePackedRows as_packed(MutableRows rows) {
  return {reinterpret_cast<std::byte*>(rows.data), rows.stride * kFloatBytes};
}
inline MutableRows as_floats(MutablePackedRows rows) {
  return {reinterpret_cast<float*>(rows.data), rows.stride / kFloatBytes};
}

// A stride of an odd number of cache lines, with which consecutive rows fall into different cache sets.
constexpr int64_t spread_stride(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }
constexpr int64_t spread_bytes(int64_t bytes) { return (ceil_div(bytes, kLineBytes) | 1) * kLineBytes; }

// The largest magnitude among some floats. It compares their bits, so a NaN counts as above an infinity.
class Largest {
 public:
  HWY_INLINE Largest() : bits_(hn::Zero(Words())) {}

  HWY_INLINE void take(Vector x) { bits_ = hn::Max(bits_, hn::BitCast(Words(), hn::Abs(x))); }
  HWY_INLINE void take(const float* floats, int64_t count) {
    for_each_vector(count, [&](int64_t i, auto lanes) { take(lanes.load(floats + i)); });
  }
  HWY_INLINE void take(const Largest& other) { bits_ = hn::Max(bits_, other.bits_); }
  HWY_INLINE uint32_t bits() const { return hn::ReduceMax(Words(), bits_); }
  HWY_INLINE float value() const { return std::bit_cast<float>(bits()); }

 private:
  WordVector bits_;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
