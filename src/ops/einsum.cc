#include "ops/einsum.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "ops/attribute_keys.h"
#include "ops/queries.h"

namespace cleave {
namespace {

constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr std::string_view kEllipsis = "...";

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == ',') {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

}  // namespace

std::optional<Equation> equation_of(const Node& einsum) {
  if (!have_shapes(einsum.inputs())) return std::nullopt;
  std::string text = einsum.get(attr::kEquation);
  std::erase(text, ' ');
  std::string spare(kLetters);
  std::erase_if(spare, [&](char letter) { return text.find(letter) != std::string::npos; });

  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  Equation equation{split_at_commas(left), ""};
  if (equation.operands.size() != einsum.inputs().size())
    fail("\"{}\" does not have {} operands", text, einsum.inputs().size());

  // Ellipses align at their ends, so each takes the last of the spare letters.
  size_t widest = 0;
  for (size_t i = 0; i < equation.operands.size(); ++i) {
    std::string& term = equation.operands[i];
    const auto rank = static_cast<size_t>(einsum.input(i)->rank());
    if (const size_t at = term.find(kEllipsis); at != std::string::npos) {
      const size_t width = rank + kEllipsis.size() - term.size();
      if (width > spare.size()) fail("\"{}\" does not fit {}", term, einsum.input(i)->type());
      term.replace(at, kEllipsis.size(), spare.substr(spare.size() - width));
      widest = std::max(widest, width);
    }
    if (term.size() != rank || term.find_first_not_of(kLetters) != std::string::npos) {
      fail("\"{}\" does not fit {}", term, einsum.input(i)->type());
    }
  }

  const std::string batch = spare.substr(spare.size() - widest);
  if (arrow == std::string::npos) {
    equation.result = batch;
    for (const char letter : kLetters) {
      if (std::ranges::count(left, letter) == 1) equation.result += letter;
    }
    return equation;
  }
  equation.result = text.substr(arrow + 2);
  if (const size_t at = equation.result.find(kEllipsis); at != std::string::npos) {
    equation.result.replace(at, kEllipsis.size(), batch);
  }
  return equation;
}

}  // namespace cleave
