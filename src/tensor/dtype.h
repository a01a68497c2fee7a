// Element types, numbered as in ONNX.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace cleave {

enum class DType : uint8_t {
  kUnknown = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kString = 8,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kC64 = 14,
  kC128 = 15,
  kBF16 = 16,
  kF8E4M3FN = 17,
  kF8E4M3FNUZ = 18,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
  kF6E2M3 = 27,
  kF6E3M2 = 28,
};

// Throws Error for a number that names no type.
DType dtype_from_onnx(int64_t number);
std::optional<DType> dtype_from_name(std::string_view name);
// "f32", "i64", ...
std::string_view format_as(DType type);

// 0 for strings and kUnknown.
int bit_width(DType type);
// f16, bf16, f32 and f64.
bool is_float(DType type);
// 8 to 64 bits, not bool.
bool is_integer(DType type);
bool is_signed_integer(DType type);
// The types whose elements we can read and write as numbers: floats, integers and bool.
bool is_numeric(DType type);
// The spacing of a float type's numbers just above 1.
double epsilon_of(DType type);

template <class T>
inline constexpr DType kDTypeOf = DType::kUnknown;
template <>
inline constexpr DType kDTypeOf<float> = DType::kF32;
template <>
inline constexpr DType kDTypeOf<double> = DType::kF64;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::kI32;
template <>
inline constexpr DType kDTypeOf<int64_t> = DType::kI64;

}  // namespace cleave

template <>
struct fmt::formatter<cleave::DType> : cleave::TextFormatter {};
