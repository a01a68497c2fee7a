#include "passes/size_sources.h"

#include <algorithm>

#include "sym/polynomial.h"

namespace cleave {
namespace {

std::optional<SizeSource> axis_with_size(Value* value, Dim size) {
  if (!value->has_shape()) return std::nullopt;
  const auto found = std::ranges::find(value->shape(), size);
  if (found == value->shape().end()) return std::nullopt;
  return SizeSource{value, found - value->shape().begin()};
}

std::optional<SizeSource> input_with_size(const Graph& graph, Dim size) {
  if (graph.parent() != nullptr) {
    if (const auto outer = input_with_size(*graph.parent(), size)) return outer;
  }
  for (Value* input : graph.inputs()) {
    if (const auto source = axis_with_size(input, size)) return source;
  }
  return std::nullopt;
}

// Whether the size is one of the value's sizes or elements, or a factor in one.
bool carries(const Value& value, Dim size) {
  const sym::Atom* atom = sym::lone_atom(size);
  const auto has_atom = [&](const sym::Term& term) { return std::ranges::count(term.factors, atom) > 0; };
  const auto has_size = [&](Dim dim) {
    return dim == size || (!dim.is_constant() && std::ranges::any_of(dim.polynomial()->terms, has_atom));
  };
  const Type& type = value.type();
  return (type.shape && std::ranges::any_of(*type.shape, has_size)) ||
         (type.contents && std::ranges::any_of(*type.contents, has_size));
}

// The earliest, which skips the body of a residual block.
Value* operand_carrying(const Node& node, Dim size) {
  Value* earliest = nullptr;
  for (Value* input : node.inputs()) {
    if (input == nullptr || !carries(*input, size)) continue;
    const Node* rival = earliest != nullptr ? earliest->producer() : nullptr;
    if (earliest == nullptr || (rival != nullptr && Graph::is_visible_at(*input, *rival))) earliest = input;
  }
  return earliest;
}

}  // namespace

std::optional<SizeSource> input_with_size(const Node& reader, Dim size) {
  return input_with_size(reader.graph(), size);
}

std::optional<SizeSource> earliest_with_size(const Node& reader, Dim size) {
  if (const auto input = input_with_size(reader, size)) return input;
  // The limit keeps the time linear in a graph that is one long chain.
  constexpr int kLongestWalk = 1024;
  std::optional<SizeSource> earliest;
  const Node* node = &reader;
  for (int step = 0; step < kLongestWalk; ++step) {
    Value* operand = node != nullptr ? operand_carrying(*node, size) : nullptr;
    if (operand == nullptr) return earliest;
    if (const auto source = axis_with_size(operand, size)) earliest = source;
    node = operand->producer();
  }
  return std::nullopt;
}

}  // namespace cleave
