#include "ir/verifier.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace cleave {
namespace {

using UseCounts = std::unordered_map<const Value*, size_t>;

void check_inputs(const Node& node, UseCounts& counts) {
  for (const Value* input : node.inputs()) {
    if (input == nullptr) continue;
    if (!Graph::is_visible_at(*input, node)) bug("{} reads \"{}\" before it exists", node.describe(), input->label());
    if (input->is_omitted()) bug("{} reads an omitted output", node.describe());
    ++counts[input];
  }
}

void check_graph(const Graph& graph, UseCounts& counts) {
  for (const Node& node : graph) {
    check_inputs(node, counts);
    if (std::ranges::all_of(node.outputs(), [](const Value* output) { return output->uses().empty(); })) {
      bug("{} is dead", node.describe());
    }
    for (const Subgraph& subgraph : node.subgraphs()) {
      if (subgraph.graph->owner() != &node) bug("a subgraph of {} has another owner", node.describe());
      check_graph(*subgraph.graph, counts);
    }
  }
  check_inputs(graph.return_node(), counts);
}

}  // namespace

void check_invariants(const Graph& graph) {
  UseCounts counts;
  check_graph(graph, counts);
  for (const auto& [value, count] : counts) {
    const auto points_back = [&](const Use& use) { return use.user->input(use.index) == value; };
    if (value->uses().size() != count || !std::ranges::all_of(value->uses(), points_back)) {
      bug("the use list of \"{}\" is wrong", value->label());
    }
  }
}

}  // namespace cleave
