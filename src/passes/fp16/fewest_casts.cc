// It is a minimum cut, in which each tensor is a link of capacity 1 that all its nodes can enter and leave.
#include "passes/fp16/fewest_casts.h"

#include <algorithm>
#include <limits>

namespace cleave {
namespace {

class FlowNetwork {
 public:
  static constexpr size_t kSource = 0;
  static constexpr size_t kSink = 1;
  static constexpr int kUnlimited = std::numeric_limits<int>::max() / 2;

  size_t add_vertex() {
    leaving_.emplace_back();
    return leaving_.size() - 1;
  }

  void add_edge(size_t from, size_t to, int capacity = kUnlimited) {
    leaving_[from].push_back(edges_.size());
    edges_.push_back({to, capacity});
    leaving_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
  }

  // For each vertex, whether it is on the source's side of the minimum cut that is nearest to the source.
  std::vector<bool> cut() {
    for (;;) {
      std::vector<bool> is_reached(leaving_.size());
      const std::vector<size_t> arrivals = search(is_reached);
      if (!is_reached[kSink]) return is_reached;
      // An edge's reverse is its neighbour in the list.
      for (size_t vertex = kSink; vertex != kSource; vertex = edges_[arrivals[vertex] ^ 1U].to) {
        --edges_[arrivals[vertex]].room;
        ++edges_[arrivals[vertex] ^ 1U].room;
      }
    }
  }

 private:
  struct Edge {
    size_t to;
    int room;
  };

  // Breadth first. Returns the edge by which each vertex was reached.
  std::vector<size_t> search(std::vector<bool>& is_reached) const {
    std::vector<size_t> arrivals(leaving_.size());
    std::vector<size_t> queue{kSource};
    is_reached[kSource] = true;
    for (size_t next = 0; next < queue.size() && !is_reached[kSink]; ++next) {
      for (const size_t index : leaving_[queue[next]]) {
        const Edge& edge = edges_[index];
        if (edge.room == 0 || is_reached[edge.to]) continue;
        is_reached[edge.to] = true;
        arrivals[edge.to] = index;
        queue.push_back(edge.to);
      }
    }
    return arrivals;
  }

  std::vector<Edge> edges_;
  std::vector<std::vector<size_t>> leaving_{2};
};

}  // namespace

std::unordered_set<const Node*> choose_fp16_nodes(const Graph& graph, const Reasons& reasons) {
  constexpr size_t kFp32 = FlowNetwork::kSource;
  constexpr size_t kFp16 = FlowNetwork::kSink;
  FlowNetwork network;
  std::unordered_map<const Value*, size_t> entrances;
  const auto join = [&](size_t vertex, const Value* tensor) {
    if (tensor->constant() != nullptr) return;
    const auto [entry, is_new] = entrances.try_emplace(tensor);
    if (is_new) {
      entry->second = network.add_vertex();
      network.add_edge(entry->second, network.add_vertex(), 1);
    }
    const std::vector<size_t> sides = is_new && (tensor->producer() == nullptr || tensor->is_graph_output())
                                          ? std::vector{vertex, kFp32}
                                          : std::vector{vertex};
    for (const size_t side : sides) {
      network.add_edge(side, entry->second);
      network.add_edge(entry->second + 1, side);
    }
  };

  std::vector<std::pair<const Node*, size_t>> vertices;
  for_each_node(graph, [&](const Node& node) {
    Values tensors = float_operands(node);
    std::ranges::copy(float_results(node), std::back_inserter(tensors));
    if (tensors.empty()) return;
    const size_t free_or_layer = is_layer(node) ? kFp16 : network.add_vertex();
    const size_t vertex = vertices.emplace_back(&node, reasons.contains(&node) ? kFp32 : free_or_layer).second;
    for (const Value* tensor : tensors) join(vertex, tensor);
  });

  const std::vector<bool> is_fp32 = network.cut();
  std::unordered_set<const Node*> chosen;
  for (const auto& [node, vertex] : vertices) {
    if (!is_fp32[vertex]) chosen.insert(node);
  }
  return chosen;
}

}  // namespace cleave
