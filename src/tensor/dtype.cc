#include "tensor/dtype.h"

#include <array>

#include "base/error.h"

namespace cleave {
namespace {

enum class Kind : uint8_t { kOther, kFloat, kSigned, kUnsigned, kBool };

struct Info {
  std::string_view name;
  int bits;
  Kind kind = Kind::kOther;
};

constexpr auto kInfos = std::to_array<Info>({
    {"?", 0},
    {"f32", 32, Kind::kFloat},
    {"u8", 8, Kind::kUnsigned},
    {"i8", 8, Kind::kSigned},
    {"u16", 16, Kind::kUnsigned},
    {"i16", 16, Kind::kSigned},
    {"i32", 32, Kind::kSigned},
    {"i64", 64, Kind::kSigned},
    {"string", 0},
    {"bool", 8, Kind::kBool},
    {"f16", 16, Kind::kFloat},
    {"f64", 64, Kind::kFloat},
    {"u32", 32, Kind::kUnsigned},
    {"u64", 64, Kind::kUnsigned},
    {"c64", 64},
    {"c128", 128},
    {"bf16", 16, Kind::kFloat},
    {"f8e4m3fn", 8},
    {"f8e4m3fnuz", 8},
    {"f8e5m2", 8},
    {"f8e5m2fnuz", 8},
    {"u4", 4},
    {"i4", 4},
    {"f4e2m1", 4},
    {"f8e8m0", 8},
    {"u2", 2},
    {"i2", 2},
    {"f6e2m3", 6},
    {"f6e3m2", 6},
});

const Info& info(DType type) { return kInfos[static_cast<size_t>(type)]; }

}  // namespace

DType dtype_from_onnx(int64_t number) {
  if (number < 0 || number >= std::ssize(kInfos)) fail("element type {} is not one that cleave knows", number);
  return static_cast<DType>(number);
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (size_t i = 0; i < kInfos.size(); ++i) {
    if (kInfos[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string_view format_as(DType type) { return info(type).name; }
int bit_width(DType type) { return info(type).bits; }
bool is_float(DType type) { return info(type).kind == Kind::kFloat; }
bool is_integer(DType type) { return is_signed_integer(type) || info(type).kind == Kind::kUnsigned; }
bool is_signed_integer(DType type) { return info(type).kind == Kind::kSigned; }
bool is_numeric(DType type) { return info(type).kind != Kind::kOther; }

double epsilon_of(DType type) {
  switch (type) {
    case DType::kBF16:
      return 0x1p-7;
    case DType::kF16:
      return 0x1p-10;
    case DType::kF32:
      return 0x1p-23;
    case DType::kF64:
      return 0x1p-52;
    default:
      return 0;
  }
}

}  // namespace cleave
