#include "passes/nonempty_sizes.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/queries.h"
#include "sym/polynomial.h"

namespace cleave {
namespace {

// The sizes of the node's result that are at least 1 whenever it runs.
Shape positive_sizes(const Node& node) {
  if (!(node.is(op::Conv) || node.is(op::Reshape)) || !have_shapes({node.input(0), node.output()})) return {};
  const Shape& input = node.input(0)->shape();
  const Shape& output = node.output()->shape();
  if (node.is(op::Conv)) {
    return node.has(attr::kPads) ? Shape(output.begin() + 2, output.end()) : Shape{};
  }
  const auto& entries = node.input(1)->type().contents;
  if (!entries || std::ranges::count(*entries, Dim(-1)) != 1) return {};
  Shape sizes;
  for (size_t axis = 0; axis < output.size(); ++axis) {
    // Elsewhere a computed 0 would copy some other size.
    const bool is_literal = node.get(attr::kAllowzero) || (axis < input.size() && input[axis] == output[axis]);
    if ((*entries)[axis] != -1 && is_literal) sizes.push_back(output[axis]);
  }
  return sizes;
}

}  // namespace

void learn_nonempty_sizes(Graph& graph) {
  std::vector<Dim> nonempty;
  for (const Node& node : graph) {
    for (const Dim size : positive_sizes(node)) {
      for (const Dim symbol : size.symbols()) {
        if (symbol.lower_bound() != 0 || std::ranges::count(nonempty, symbol) > 0) continue;
        const Dim at_zero = size.substitute([&](Dim other) { return other == symbol ? 0 : other; });
        if (at_zero.upper_bound() <= 0 && !symbol.has_unknown_since(0)) nonempty.push_back(symbol);
      }
    }
  }
  for (Value* input : graph.inputs()) {
    Type type = input->type();
    if (!type.shape) continue;
    for (Dim& size : *type.shape) {
      if (std::ranges::count(nonempty, size) == 0) continue;
      size = sym::dim_of({.kind = sym::Atom::Kind::kSymbol, .name = sym::lone_atom(size)->name, .lower = 1});
    }
    Graph::set_type(*input, type);
  }
  for_each_node(graph, Graph::refresh);
}

}  // namespace cleave
