#include "tensor/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/strings.h"
#include "tensor/npy_strings.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr auto kCodes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::kBool},
    {"i1", DType::kI8},
    {"i2", DType::kI16},
    {"i4", DType::kI32},
    {"i8", DType::kI64},
    {"u1", DType::kU8},
    {"u2", DType::kU16},
    {"u4", DType::kU32},
    {"u8", DType::kU64},
    {"f2", DType::kF16},
    {"f4", DType::kF32},
    {"f8", DType::kF64},
    {"c8", DType::kC64},
    {"c16", DType::kC128},
});

// The header is a Python dict. This returns what follows one key's colon.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail("its header has no {}", key);
  return header.substr(start);
}

Ints parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) fail("its header has a malformed shape");
  text = text.substr(1, text.find(')') - 1);
  Ints shape;
  for (size_t at = text.find_first_not_of(", L"); at != std::string_view::npos;
       at = text.find_first_not_of(", L", at)) {
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail("its header has a malformed shape");
    at = end - text.data();
  }
  return shape;
}

Bytes byte_swapped(const Bytes& bytes, DType dtype) {
  const bool is_complex = dtype == DType::kC64 || dtype == DType::kC128;
  const size_t width = bit_width(dtype) / (is_complex ? 16 : 8);
  return Bytes::make(bytes.size(), [&](std::span<std::byte> out) {
    for (size_t at = 0; at < bytes.size(); at += width) {
      std::reverse_copy(bytes.data() + at, bytes.data() + at + width, out.data() + at);
    }
  });
}

std::string with_header(std::string_view descr, const Ints& shape, std::string_view data) {
  const std::string sizes = join(shape, " ", [](int64_t size) { return format("{},", size); });
  std::string header = format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", descr, sizes);
  constexpr size_t kAlignment = 64;
  const size_t before_header = kMagic.size() + 4;
  header.append(kAlignment - 1 - (before_header + header.size()) % kAlignment, ' ').append("\n");
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(header.size()),
                                               static_cast<char>(header.size() >> 8)};
  return std::string(kMagic).append(version_and_length.data(), 4).append(header).append(data);
}

// NumPy keeps each string as a row of characters, padded with zeros. This is their type, and their number.
std::optional<std::pair<DType, int64_t>> characters_of(std::string_view descr) {
  if (descr.size() < 3 || (descr[1] != 'U' && descr[1] != 'S')) return std::nullopt;
  int64_t width = 0;
  const auto [end, error] = std::from_chars(descr.data() + 2, descr.data() + descr.size(), width);
  if (error != std::errc() || end != descr.data() + descr.size() || width < 1) return std::nullopt;
  return std::pair{descr[1] == 'U' ? DType::kU32 : DType::kU8, width};
}

}  // namespace

Tensor decode_npy(const Bytes& file) {
  const std::string_view text = file.text();
  const size_t length_at = kMagic.size() + 2;
  if (!text.starts_with(kMagic) || text.size() < length_at + 4) fail("it is not a NumPy array");
  const size_t length_bytes = text[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, text.data() + length_at, length_bytes);
  const size_t data_at = length_at + length_bytes + length;
  if (data_at > text.size()) fail("it is truncated");
  const std::string_view header = text.substr(length_at + length_bytes, length);

  std::string_view descr = after_key(header, "descr").substr(1);
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto code = std::ranges::find_if(
      kCodes, [&](const auto& entry) { return descr.size() > 1 && descr.substr(1) == entry.first; });
  const auto characters = characters_of(descr);
  if (code == kCodes.end() && !characters) fail("its elements are '{}', not plain numbers or strings", descr);
  const DType dtype = characters ? characters->first : code->second;

  Ints shape = parse_shape(after_key(header, "shape"));
  const int64_t rank = std::ssize(shape);
  if (characters) shape.push_back(characters->second);
  const size_t size = byte_size_of(dtype, shape);
  if (size > text.size() - data_at) fail("it is truncated: {}{} takes {} bytes", dtype, to_string(shape), size);
  const Bytes bytes =
      descr.starts_with('>') ? byte_swapped(file.slice(data_at, size), dtype) : file.slice(data_at, size);
  Tensor array(dtype, shape, bytes);
  if (after_key(header, "fortran_order").starts_with("True")) {
    Ints reversed = iota(0, std::ssize(shape));
    std::reverse(reversed.begin(), reversed.begin() + rank);
    array = {dtype, shape, transposed(Tensor(dtype, pick(shape, reversed), bytes), reversed).bytes()};
  }
  return characters ? strings_from_characters(array) : array;
}

std::string encode_npy(const Tensor& tensor) {
  // NumPy has no bfloat16, and float32 holds each one exactly.
  if (tensor.dtype() == DType::kBF16) return encode_npy(converted(tensor, DType::kF32));
  if (tensor.dtype() == DType::kString) {
    const Tensor characters = characters_from_strings(tensor);
    const std::string descr = format("{}{}", characters.dtype() == DType::kU8 ? 'S' : 'U', characters.shape().back());
    return with_header(descr, tensor.shape(), characters.bytes().text());
  }
  const auto code = std::ranges::find(kCodes, tensor.dtype(), &std::pair<std::string_view, DType>::second);
  if (code == kCodes.end()) fail("a NumPy file cannot hold elements of type {}", tensor.dtype());
  return with_header(code->first, tensor.shape(), tensor.bytes().text());
}

}  // namespace cleave
