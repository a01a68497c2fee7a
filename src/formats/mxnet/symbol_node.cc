#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "formats/common/names.h"
#include "formats/mxnet/symbol.h"

namespace cleave::mxnet_format {
namespace {

std::vector<std::string_view> tuple_items(std::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar("()[], "), absl::SkipEmpty());
}

std::optional<double> to_number(std::string_view word) {
  if (is_among(word, "True true")) return 1;
  if (is_among(word, "False false")) return 0;
  if (word.ends_with('L')) word.remove_suffix(1);  // Python 2's long integers.
  double number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

double number_in(const std::string& key, std::string_view word) {
  const auto number = to_number(word);
  if (!number) fail("its attribute {} has \"{}\", expected a number", key, word);
  return *number;
}

// MXNet's own integers have 32 bits, and keeping to that keeps arithmetic on them from overflowing.
bool is_integer(double number) { return number == std::floor(number) && std::fabs(number) <= 0x1p31; }

int64_t integer_in(const std::string& key, std::string_view word) {
  const double number = number_in(key, word);
  if (!is_integer(number)) fail("its attribute {} has \"{}\", expected a 32-bit integer", key, word);
  return static_cast<int64_t>(number);
}

}  // namespace

std::string SymbolNode::text(const std::string& key, const char* fallback) const {
  if (has(key)) return attributes.at(key);
  if (fallback == nullptr) fail("its attribute {} is missing", key);
  return fallback;
}

double SymbolNode::real(const std::string& key, std::optional<double> fallback) const {
  return has(key) || !fallback ? number_in(key, text(key)) : *fallback;
}

int64_t SymbolNode::integer(const std::string& key, std::optional<int64_t> fallback) const {
  return has(key) || !fallback ? integer_in(key, text(key)) : *fallback;
}

bool SymbolNode::flag(const std::string& key, bool fallback) const { return integer(key, fallback) != 0; }

std::vector<double> SymbolNode::reals(const std::string& key) const {
  const std::string tuple = text(key, "");
  std::vector<double> numbers;
  for (const std::string_view item : tuple_items(tuple)) numbers.push_back(number_in(key, item));
  return numbers;
}

Ints SymbolNode::integers(const std::string& key) const {
  const std::string tuple = text(key, "");
  Ints numbers;
  for (const std::string_view item : tuple_items(tuple)) numbers.push_back(integer_in(key, item));
  return numbers;
}

std::vector<std::optional<int64_t>> SymbolNode::integers_or_none(const std::string& key) const {
  const std::string tuple = text(key, "");
  std::vector<std::optional<int64_t>> numbers;
  for (const std::string_view item : tuple_items(tuple)) {
    numbers.push_back(item == "None" ? std::nullopt : std::optional(integer_in(key, item)));
  }
  return numbers;
}

Attributes SymbolNode::plain_attributes() const {
  Attributes plain;
  for (const auto& [key, value] : attributes) {
    if (key.starts_with("__")) continue;
    const std::vector<std::string_view> items = tuple_items(value);
    if (items.empty() ||
        !std::ranges::all_of(items, [](std::string_view item) { return to_number(item).has_value(); })) {
      plain.set(Attribute::named(key, value));
      continue;
    }
    const std::vector<double> numbers = reals(key);
    const bool are_integers = value.find('.') == std::string::npos && std::ranges::all_of(numbers, is_integer);
    if (items.front().size() == value.size()) {
      plain.set(are_integers ? Attribute::named(key, integer(key)) : Attribute::named(key, numbers.front()));
    } else {
      plain.set(are_integers ? Attribute::named(key, integers(key))
                             : Attribute::named(key, std::vector<float>(numbers.begin(), numbers.end())));
    }
  }
  return plain;
}

std::string SymbolNode::output_name(size_t port) const {
  if (is_variable()) return name;
  if (op == "RNN" && port > 0) return name + (port == 1 ? "_state_output" : "_statecell_output");
  const bool is_numbered = port > 0 || is_among(op, "SliceChannel split _split_v2 sort _contrib_box_nms") ||
                           (op == "topk" && is_among(text("ret_typ", ""), "both value"));
  return is_numbered ? format("{}_output{}", name, port) : name + "_output";
}

}  // namespace cleave::mxnet_format
