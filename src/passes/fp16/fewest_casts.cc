#include "passes/fp16/fewest_casts.h"

#include <algorithm>

#include "passes/closure.h"

namespace cleave {
namespace {

// The chosen items are the nodes that stay in fp32. A tensor takes a Cast if some of its nodes do, but not all.
class CastCounter {
 public:
  int add_node(bool needs_fp32, bool needs_fp16) {
    const int item = problem_.add_item(needs_fp32 ? ClosureProblem::kUnbounded : 0);
    if (needs_fp16) problem_.forbid(item);
    return item;
  }

  void join(int node, const Value& tensor) {
    if (tensor.constant() != nullptr) return;
    const auto [entry, is_new] = tensors_.try_emplace(&tensor);
    if (is_new) {
      // Inputs and outputs are in fp32 on their far side anyway.
      const bool is_at_the_edge = tensor.producer() == nullptr || tensor.is_graph_output();
      entry->second = {.some = problem_.add_item(is_at_the_edge ? 0 : -1), .all = problem_.add_item(1)};
    }
    problem_.require(node, entry->second.some);
    problem_.require(entry->second.all, node);
  }

  std::vector<bool> solve() { return problem_.solve(); }

 private:
  // The first is a loss of one Cast, and the second wins it back.
  struct Items {
    int some = 0;
    int all = 0;
  };

  ClosureProblem problem_;
  std::unordered_map<const Value*, Items> tensors_;
};

}  // namespace

std::unordered_set<const Node*> choose_fp16_nodes(const Graph& graph, const Reasons& reasons) {
  CastCounter counter;
  std::vector<std::pair<const Node*, int>> items;
  for_each_node(graph, [&](const Node& node) {
    Values tensors = float_operands(node);
    std::ranges::copy(float_results(node), std::back_inserter(tensors));
    if (tensors.empty()) return;
    const bool needs_fp32 = reasons.contains(&node);
    const int item = counter.add_node(needs_fp32, !needs_fp32 && is_layer(node));
    items.emplace_back(&node, item);
    for (const Value* tensor : tensors) counter.join(item, *tensor);
  });

  const std::vector<bool> is_fp32 = counter.solve();
  std::unordered_set<const Node*> chosen;
  for (const auto& [node, item] : items) {
    if (!is_fp32[item]) chosen.insert(node);
  }
  return chosen;
}

}  // namespace cleave
