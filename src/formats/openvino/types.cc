#include "formats/openvino/types.h"

#include <algorithm>
#include <array>

namespace cleave::openvino_format {
namespace {

struct Spelling {
  DType dtype;
  std::string_view element_type;
  std::string_view precision;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {DType::kF32, "f32", "FP32"},
    {DType::kF16, "f16", "FP16"},
    {DType::kBF16, "bf16", "BF16"},
    {DType::kF64, "f64", "FP64"},
    {DType::kI4, "i4", "I4"},
    {DType::kI8, "i8", "I8"},
    {DType::kI16, "i16", "I16"},
    {DType::kI32, "i32", "I32"},
    {DType::kI64, "i64", "I64"},
    {DType::kU4, "u4", "U4"},
    {DType::kU8, "u8", "U8"},
    {DType::kU16, "u16", "U16"},
    {DType::kU32, "u32", "U32"},
    {DType::kU64, "u64", "U64"},
    {DType::kBool, "boolean", "BOOL"},
    {DType::kUnknown, "dynamic", "UNSPECIFIED"},
});

const Spelling& spelling_of(DType dtype) {
  const auto* found = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  if (found == kSpellings.end()) fail("tensors of {} cannot be written as OpenVINO IR", dtype);
  return *found;
}

}  // namespace

bool has_element_type(DType dtype) { return std::ranges::count(kSpellings, dtype, &Spelling::dtype) > 0; }

std::string element_type_name(DType dtype) { return std::string(spelling_of(dtype).element_type); }

std::string precision_name(DType dtype) { return std::string(spelling_of(dtype).precision); }

DType dtype_named(std::string_view name) {
  for (const Spelling& spelling : kSpellings) {
    if (name == spelling.element_type || name == spelling.precision) return spelling.dtype;
  }
  return DType::kUnknown;
}

}  // namespace cleave::openvino_format
