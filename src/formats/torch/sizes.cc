#include "formats/torch/sizes.h"

#include <cctype>
#include <charconv>

#include "aten/complex.h"

namespace cleave::torch_format {
namespace {

using SymbolMeaning = std::function<Dim(std::string_view name)>;

Dim evaluate(std::string_view function, const std::vector<Dim>& operands) {
  constexpr int64_t kHighestPower = 8;
  if (operands.empty()) return Dim::unknown();
  Dim result = operands.front();
  for (const Dim next : std::span(operands).subspan(1)) {
    if (function == "Add") {
      result = result + next;
    } else if (function == "Mul") {
      result = result * next;
    } else if (function == "Max" || function == "Min") {
      result = function == "Max" ? max(result, next) : min(result, next);
    } else if (function == "FloorDiv" || function == "CleanDiv") {
      result = floor_div(result, next);
    } else if (function == "CeilDiv") {
      result = ceil_div(result, next);
    } else if (function == "Mod" || function == "PythonMod") {
      result = result - floor_div(result, next) * next;
    } else if (function.starts_with("Pow") && next.lower_bound() >= 0 && next.upper_bound() <= kHighestPower &&
               next.is_constant()) {
      result = product(Shape(next.value(), result));
    } else {
      return Dim::unknown();
    }
  }
  return operands.size() > 1 || function == "Integer" ? result : Dim::unknown();
}

// Reads SymPy's srepr, such as Mul(Integer(2), Symbol('s7', integer=True)). What goes through floats is an unknown.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view text, const SymbolMeaning& meaning) : rest_(text), meaning_(meaning) {}

  Dim parse(int depth = 0) {
    constexpr int kDeepestNesting = 200;
    if (depth > kDeepestNesting) fail("a size's expression is nested more than {} deep", kDeepestNesting);
    const std::string_view word = take_until("(),");
    if (!skip('(')) return word.starts_with('s') || word.starts_with('u') ? meaning_(word) : number(word);
    if (word == "Symbol") {
      skip('\'');
      const Dim symbol = meaning_(take_until("'"));
      take_until(")");
      skip(')');
      return symbol;
    }
    std::vector<Dim> operands{parse(depth + 1)};
    while (skip(',')) operands.push_back(parse(depth + 1));
    if (!skip(')')) fail("a size's expression has no closing bracket");
    return evaluate(word, operands);
  }

 private:
  static Dim number(std::string_view word) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
    return error == std::errc() && end == word.end() ? Dim(value) : Dim::unknown();
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' ', 1)));
    return true;
  }

  std::string_view rest_;
  const SymbolMeaning& meaning_;
};

}  // namespace

Dim parse_size(std::string_view expression) {
  const SymbolMeaning by_name = Dim::symbol;
  return ExpressionParser(expression, by_name).parse();
}

Type SizeTable::input_type(const TensorMeta& meta) {
  for (const std::string& expression : meta.expressions) {
    if (expression.empty() || expressions_.contains(expression)) continue;
    Dim size = parse_size(expression);
    if (size.has_unknown_since(0)) {
      size = Dim::unknown();
    } else if (size.is_symbol()) {
      symbols_[format_as(size)] = size;
    } else if (!size.is_constant()) {
      size = Dim::symbol(format_as(size));
    }
    expressions_[expression] = size;
  }
  return type_of(meta);
}

Type SizeTable::type_of(const TensorMeta& meta) {
  const SymbolMeaning meaning = [&](std::string_view name) {
    return symbols_.try_emplace(std::string(name), Dim::unknown()).first->second;
  };
  Shape shape = to_shape(meta.strides.sizes);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string& expression = meta.expressions[axis];
    if (expression.empty()) continue;
    const auto [entry, is_new] = expressions_.try_emplace(expression);
    if (is_new) entry->second = ExpressionParser(expression, meaning).parse();
    shape[axis] = entry->second;
  }
  if (!aten::is_complex(meta.dtype)) return {meta.dtype, shape};
  shape.emplace_back(2);
  return {aten::type_of_parts(meta.dtype), shape};
}

}  // namespace cleave::torch_format
