// The C++ type behind each numeric DType, for code that reads or writes elements.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "tensor/dtype.h"

namespace cleave {

// A 16-bit float with the given number of stored fraction bits. Conversion rounds to the nearest, ties to even.
template <int kFractionBits>
class Float16 {
 public:
  Float16() = default;
  explicit Float16(double value) : bits_((std::signbit(value) ? kSign : 0) | encode(std::fabs(value))) {}

  explicit operator double() const {
    const int exponent = (bits_ & kInfinity) >> kFractionBits;
    const int fraction = bits_ & (kOne - 1);
    double magnitude = 0;
    if ((bits_ & kInfinity) == kInfinity) {
      magnitude = fraction == 0 ? HUGE_VAL : std::nan("");
    } else if (exponent == 0) {
      magnitude = fraction * power_of_two(kMinExponent - kFractionBits);
    } else {
      magnitude = (kOne + fraction) * power_of_two(exponent - kBias - kFractionBits);
    }
    return (bits_ & kSign) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr int kSign = 0x8000;
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kInfinity = kSign - kOne;
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kMinExponent = 1 - kBias;

  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }

  static int encode(double magnitude) {
    if (std::isnan(magnitude)) return kInfinity | (kOne / 2);
    if (magnitude >= power_of_two(kBias + 1)) return kInfinity;
    const int exponent = magnitude < power_of_two(kMinExponent) ? kMinExponent : std::ilogb(magnitude);
    // A significand that rounds up to 2 carries into the exponent by itself.
    const auto significand = static_cast<int>(std::nearbyint(magnitude * power_of_two(kFractionBits - exponent)));
    return ((exponent - kMinExponent) << kFractionBits) + significand;
  }

  uint16_t bits_ = 0;
};

using Half = Float16<10>;
using BFloat = Float16<7>;

// Calls `visit` with a zero of the type's C++ counterpart. bool is visited as uint8_t.
template <class Visit>
decltype(auto) visit_numeric(DType type, const Visit& visit) {
  switch (type) {
    case DType::kF16:
      return visit(Half{});
    case DType::kBF16:
      return visit(BFloat{});
    case DType::kF32:
      return visit(float{});
    case DType::kF64:
      return visit(double{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kBool:
    case DType::kU8:
      return visit(uint8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kU64:
      return visit(uint64_t{});
    default:
      throw_decline("elements of type {} cannot be read as numbers", type);
  }
}

// Weights inside a protobuf file have no alignment, so elements are copied in and out.
template <class T>
T load_element(const std::byte* data, int64_t index) {
  T element;
  std::memcpy(static_cast<void*>(&element), data + index * sizeof(T), sizeof(T));
  return element;
}

template <class T>
void store_element(std::byte* data, int64_t index, T element) {
  std::memcpy(data + index * sizeof(T), &element, sizeof(T));
}

}  // namespace cleave
