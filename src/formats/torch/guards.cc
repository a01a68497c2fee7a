#include "formats/torch/guards.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <set>

#include "formats/torch/sizes.h"

namespace cleave::torch_format {
namespace {

using aten::Expr;
using aten::Exprs;
using Inputs = std::map<std::string, Expr>;

// The tracer takes every size to be at least this, but PyTorch runs the program for 0 and 1 too.
constexpr int64_t kAssumedLowest = 2;

Expr call_python(std::string_view function, const Exprs& operands) {
  std::vector<aten::Argument> arguments;
  for (const Expr operand : operands) arguments.push_back({.items = {operand}});
  const auto call = aten::Call::bind(format("python::{}", function), "", arguments);
  if (!call) fail("it calls {}", function);
  return call->lower().front();
}

// Reads and records a Python expression such as (L['x'].size()[0] % 3) == 1.
class GuardParser {
 public:
  GuardParser(std::string_view text, const Inputs& inputs) : rest_(text), inputs_(inputs) {}

  Expr parse() {
    const Expr condition = parse_operators(0);
    if (!rest_.empty()) fail("it goes on with {}", rest_);
    return condition;
  }

 private:
  struct Operator {
    std::string_view token;
    std::string_view function;
    int precedence;
  };
  static constexpr int kNotPrecedence = 3;
  static constexpr int kPowerPrecedence = 7;
  // A token comes before those that it starts with.
  static constexpr auto kOperators = std::to_array<Operator>({{"or ", "or_", 1},
                                                              {"and ", "and_", 2},
                                                              {"==", "eq", 4},
                                                              {"!=", "ne", 4},
                                                              {"<=", "le", 4},
                                                              {">=", "ge", 4},
                                                              {"<", "lt", 4},
                                                              {">", "gt", 4},
                                                              {"+", "add", 5},
                                                              {"-", "sub", 5},
                                                              {"**", "pow", kPowerPrecedence},
                                                              {"*", "mul", 6},
                                                              {"//", "floordiv", 6},
                                                              {"/", "truediv", 6},
                                                              {"%", "mod", 6}});

  bool skip(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' ', token.size())));
    return true;
  }

  void expect(std::string_view token) {
    if (!skip(token)) fail("it has {} where {} belongs", rest_, token);
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(stops));
    skip(taken);
    return taken;
  }

  Expr parse_operators(int lowest_precedence) {
    constexpr int kDeepestNesting = 200;
    if (++depth_ > kDeepestNesting) fail("it is nested more than {} deep", kDeepestNesting);
    Expr left = parse_operand();
    while (true) {
      const auto* next =
          std::ranges::find_if(kOperators, [&](const Operator& op) { return rest_.starts_with(op.token); });
      if (next == kOperators.end() || next->precedence < lowest_precedence) break;
      skip(next->token);
      left = call_python(next->function, {left, parse_operators(next->precedence + 1)});
    }
    --depth_;
    return left;
  }

  Expr parse_operand() {
    if (skip("-")) return -parse_operators(kPowerPrecedence);
    if (skip("not ")) return call_python("not_", {parse_operators(kNotPrecedence)});
    if (skip("L")) return parse_input();
    const std::string_view word = take_until(" ()[],+-*/%<>=!");
    if (int64_t integer = 0; absl::SimpleAtoi(word, &integer)) return integer;
    if (double real = 0; absl::SimpleAtod(word, &real)) return real;
    expect("(");
    Exprs operands{parse_operators(0)};
    while (skip(",")) operands.push_back(parse_operators(0));
    expect(")");
    if (word.empty()) return operands.back();
    const std::string_view function = word.substr(word.rfind('.') + 1);
    return call_python(function == "max" || function == "min" ? format("sym_{}", function) : function, operands);
  }

  // The input at L['batch']['images'][0] is named batch_images_0.
  Expr parse_input() {
    std::string name;
    while (!rest_.starts_with(".size()") && (rest_.starts_with('[') || rest_.starts_with('.'))) {
      std::string key = absl::AsciiStrToLower(skip("[") ? take_until("]") : take_attribute());
      skip("]");
      std::erase(key, '\'');
      std::ranges::replace_if(key, [](char letter) { return !absl::ascii_isalnum(letter); }, '_');
      name += name.empty() ? key : "_" + key;
    }
    const auto input = inputs_.find(name);
    if (input == inputs_.end()) fail("no input is named {}", name);
    if (!skip(".size()[")) return Expr::item(input->second);
    const auto axis = parse_operators(0).known_integer();
    if (!axis) fail("it computes an axis");
    expect("]");
    return input->second.size(*axis);
  }

  std::string_view take_attribute() {
    expect(".");
    return take_until(" .[(),");
  }

  std::string_view rest_;
  const Inputs& inputs_;
  int depth_ = 0;
};

// The tracer also notes what it assumed in working out strides: that a size is not 1, or differs from a product of
// sizes. The translation has no strides, and is right for a batch or a sequence of 1 all the same.
bool only_concerns_strides(std::string_view guard) {
  if (absl::StrContains(guard, ".stride()") || absl::StrContains(guard, ".storage_offset()")) return true;
  if (absl::StrContains(guard, " and ") || absl::StrContains(guard, " or ")) return false;
  const bool multiplies_sizes = absl::StrContains(guard, "]*") || absl::StrContains(guard, ")*");
  if (absl::StrContains(guard, " != ")) {
    const bool is_remainder = absl::StrContains(guard, " % ");
    return multiplies_sizes || (guard.ends_with(" != 1") && !is_remainder);
  }
  return guard.starts_with("1 < ") || guard.starts_with("2 <= ") || guard.ends_with(" > 1") || guard.ends_with(" >= 2");
}

// The values of the symbols, each from the first size that has it. A derived size is step * symbol + offset.
std::map<std::string, Expr> bind_symbols(const Program& program, const Inputs& inputs, Checks& checks) {
  std::map<std::string, Expr> symbols;
  std::set<std::string> seen;
  for (const Item& item : program.body.inputs) {
    const auto meta = program.body.tensors.find(item.name);
    if (meta == program.body.tensors.end() || !inputs.contains(item.name)) continue;
    for (int64_t axis = 0; axis < std::ssize(meta->second.expressions); ++axis) {
      const std::string& expression = meta->second.expressions[axis];
      if (expression.empty() || !seen.insert(expression).second) continue;
      const Dim size = parse_size(expression);
      if (size.symbols().size() != 1 || size.has_unknown_since(0)) continue;
      const Dim symbol = size.symbols().front();
      const Dim offset = size.substitute([](Dim) { return Dim(0); });
      const int64_t step = exact_div(size - offset, symbol).value_or(0).constant().value_or(0);
      if (step <= 0 || !offset.is_constant()) continue;

      const Expr given = inputs.at(item.name).size(axis);
      const auto [value, is_new] = symbols.try_emplace(format_as(symbol), floor_divide(given - offset.value(), step));
      if (is_new && step == 1) continue;
      checks.require(equal(given, value->second * step + offset.value()).value(),
                     format("axis {} of {} must be {}", axis, item.name, size));
    }
  }
  return symbols;
}

}  // namespace

std::vector<std::string> require_traced_sizes(const Program& program, Checks& checks) {
  const Graph& graph = checks.graph();
  Inputs inputs;
  for (size_t i = 0; i < graph.input_ports().size(); ++i) inputs[graph.input_ports()[i].name] = graph.inputs()[i];

  for (const auto& [name, size] : bind_symbols(program, inputs, checks)) {
    const auto found = program.ranges.find(name);
    const auto [lowest, highest] = found != program.ranges.end() ? found->second : SizeRange{};
    if (lowest && *lowest > kAssumedLowest) {
      checks.require((size >= *lowest).value(), format("{} must be at least {}", name, *lowest));
    }
    if (highest) checks.require((size <= *highest).value(), format("{} must be at most {}", name, *highest));
  }

  std::vector<std::string> warnings;
  for (const std::string& guard : program.guards) {
    if (only_concerns_strides(guard)) continue;
    try {
      checks.require(GuardParser(guard, inputs).parse().to(DType::kBool).value(), guard);
    } catch (const Error& error) {
      warnings.push_back(format("the guard {} is not checked: {}", guard, error.what()));
    }
  }
  return warnings;
}

}  // namespace cleave::torch_format
