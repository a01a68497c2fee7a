#include "passes/edit_syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace cleave {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// Splits at the separators that lie outside all brackets, and drops empty pieces.
std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  int depth = 0;
  size_t start = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    const char letter = at < text.size() ? text[at] : separators.front();
    if (letter == '[' || letter == '(' || letter == '{') ++depth;
    if (letter == ']' || letter == ')' || letter == '}') --depth;
    if (depth < 0 || (at == text.size() && depth != 0)) fail_usage("the brackets in \"{}\" do not match", text);
    if (depth > 0 || separators.find(letter) == std::string_view::npos) continue;
    const std::string_view piece = trimmed(text.substr(start, at - start));
    if (!piece.empty()) pieces.emplace_back(piece);
    start = at + 1;
  }
  return pieces;
}

// Removes a bracketed suffix from `text`, and returns what is inside it.
std::optional<std::string_view> take_suffix(std::string_view& text, char open, char close) {
  const size_t start = text.rfind(open);
  if (!text.ends_with(close) || start == std::string_view::npos) return std::nullopt;
  const std::string_view inside = text.substr(start + 1, text.size() - start - 2);
  text = trimmed(text.substr(0, start));
  return inside;
}

template <class Number>
std::optional<Number> to_number(std::string_view word) {
  Number value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(value) : std::nullopt;
}

Dim parse_size(const std::string& word) {
  if (word == "?" || word == "-1") return Dim::unknown();
  if (const auto size = to_number<int64_t>(word); size && *size >= 0) return *size;
  if (std::isalpha(static_cast<unsigned char>(word.front())) == 0)
    fail_usage("\"{}\" is not a size, a name or ?", word);
  return Dim::symbol(word);
}

DType parse_dtype(std::string_view name) {
  const auto dtype = dtype_from_name(name == "boolean" ? "bool" : name);
  if (!dtype || !is_numeric(*dtype)) fail_usage("\"{}\" is not a type such as f32, f16, i64, i32, u8 or bool", name);
  return *dtype;
}

InputEdit parse_input_edit(std::string_view whole) {
  InputEdit edit;
  std::string_view text = whole;
  if (const size_t arrow = text.find("->"); arrow != std::string_view::npos) {
    std::string_view value = trimmed(text.substr(arrow + 2));
    const auto list = take_suffix(value, '[', ']');
    if (list.has_value() != value.empty()) fail_usage("\"{}\" needs one value or one [list] after ->", whole);
    edit.value_is_list = list.has_value();
    edit.value = split(list.value_or(value), ", ");
    text = trimmed(text.substr(0, arrow));
  }
  if (const auto dtype = take_suffix(text, '{', '}')) edit.dtype = parse_dtype(trimmed(*dtype));
  if (const auto sizes = take_suffix(text, '[', ']')) {
    edit.shape.emplace();
    for (const std::string& word : split(*sizes, ", ")) edit.shape->push_back(parse_size(word));
  }
  if (text.empty()) fail_usage("\"{}\" has no name; write NAME[shape]{{type}}->value", whole);
  edit.name = text;
  return edit;
}

std::vector<double> parse_reals(const std::vector<std::string>& words) {
  return parse_elements(words, DType::kF64).to_doubles();
}

}  // namespace

std::vector<InputEdit> parse_input_edits(std::string_view text) {
  std::vector<InputEdit> edits;
  for (const std::string& piece : split(text, ",")) edits.push_back(parse_input_edit(piece));
  return edits;
}

std::vector<ChannelValues> parse_channel_values(std::string_view text) {
  if (text.find_first_of("[(") == std::string_view::npos) return {{"", parse_reals(split(text, ", "))}};
  std::vector<ChannelValues> all;
  for (const std::string& piece : split(text, ",")) {
    std::string_view name = piece;
    auto list = take_suffix(name, '[', ']');
    if (!list) list = take_suffix(name, '(', ')');
    if (!list) fail_usage("\"{}\" is not of the form NAME[1,2,3]", piece);
    all.push_back({std::string(name), parse_reals(split(*list, ", "))});
  }
  return all;
}

std::vector<std::string> parse_names(std::string_view text) { return split(text, ","); }

std::optional<InputPort> parse_input_port(std::string_view name) {
  const size_t colon = name.find(':');
  const auto index = colon != std::string_view::npos ? to_number<size_t>(name.substr(0, colon)) : std::nullopt;
  return index ? std::optional(InputPort{*index, std::string(name.substr(colon + 1))}) : std::nullopt;
}

Tensor parse_elements(const std::vector<std::string>& words, DType dtype) {
  std::vector<double> reals;
  Ints integers;
  for (std::string word : words) {
    std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (word == "true" || word == "false") word = word == "true" ? "1" : "0";
    const auto real = to_number<double>(word);
    const auto integer = to_number<int64_t>(word);
    if (is_float(dtype) ? !real : !integer) fail_usage("\"{}\" is not a value of type {}", word, dtype);
    reals.push_back(real.value_or(0));
    integers.push_back(integer.value_or(0));
  }
  if (is_float(dtype)) return Tensor::of_doubles(dtype, {std::ssize(reals)}, reals);
  Tensor tensor = Tensor::of_ints(dtype, {std::ssize(integers)}, integers);
  if (tensor.to_ints() != integers) fail_usage("{} does not fit the type {}", to_string(integers), dtype);
  return tensor;
}

}  // namespace cleave
