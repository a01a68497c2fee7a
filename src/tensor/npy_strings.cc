#include "tensor/npy_strings.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"

namespace cleave {
namespace {

// Of the standard library's converters between UTF-8 and UTF-32, only that of `path` is not deprecated.
namespace fs = std::filesystem;

std::string as_utf8(std::span<const int64_t> code_points) {
  try {
    const std::u8string text = fs::path(std::u32string(code_points.begin(), code_points.end())).u8string();
    return {text.begin(), text.end()};
  } catch (const fs::filesystem_error&) {
    fail("a string in it is not valid Unicode");
  }
}

// Empty if a string is not UTF-8.
std::optional<std::vector<Ints>> code_points_of(const std::vector<std::string>& strings) {
  std::vector<Ints> rows;
  try {
    for (const std::string& text : strings) {
      const std::u32string code_points = fs::path(std::u8string(text.begin(), text.end())).u32string();
      rows.emplace_back(code_points.begin(), code_points.end());
    }
  } catch (const fs::filesystem_error&) {
    return std::nullopt;
  }
  return rows;
}

std::vector<Ints> bytes_of(const std::vector<std::string>& strings) {
  std::vector<Ints> rows;
  for (const std::string& text : strings) {
    Ints& row = rows.emplace_back();
    for (const unsigned char byte : text) row.push_back(byte);
  }
  return rows;
}

}  // namespace

Tensor strings_from_characters(const Tensor& characters) {
  Ints shape = characters.shape();
  const int64_t width = shape.back();
  shape.pop_back();
  const Ints all = characters.to_ints();
  std::vector<std::string> strings;
  for (int64_t start = 0; start < characters.count(); start += width) {
    std::span<const int64_t> row = std::span(all).subspan(start, width);
    while (!row.empty() && row.back() == 0) row = row.first(row.size() - 1);
    strings.push_back(characters.dtype() == DType::kU8 ? std::string(row.begin(), row.end()) : as_utf8(row));
  }
  return Tensor::of_strings(shape, std::move(strings));
}

Tensor characters_from_strings(const Tensor& strings) {
  const std::optional<std::vector<Ints>> code_points = code_points_of(strings.strings());
  const std::vector<Ints> rows = code_points ? *code_points : bytes_of(strings.strings());
  size_t width = 1;
  for (const Ints& row : rows) width = std::max(width, row.size());
  Ints all(rows.size() * width);
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i], all.data() + i * width);
  Ints shape = strings.shape();
  shape.push_back(static_cast<int64_t>(width));
  return Tensor::of_ints(code_points ? DType::kU32 : DType::kU8, shape, all);
}

}  // namespace cleave
