// The most valuable set of items in which each brings along those that it requires. It is a minimum cut.
#pragma once

#include <cstdint>
#include <vector>

namespace cleave {

class ClosureProblem {
 public:
  // No set of gains outweighs a loss of this.
  static constexpr int64_t kUnbounded = INT64_MAX / 4;

  // A negative gain is a loss. Returns the item's number.
  int add_item(int64_t gain);
  void require(int item, int required);
  void forbid(int item);

  // The smallest of the best sets, so it is empty unless something is gained.
  std::vector<bool> solve();

 private:
  // An edge's reverse is its neighbour in the list.
  struct Edge {
    int to;
    int64_t room;
  };

  void add_edge(int from, int to, int64_t room);
  bool find_levels();
  void push_blocking_flow();

  std::vector<Edge> edges_;
  // The first two are the source and the sink.
  std::vector<std::vector<int>> outgoing_{{}, {}};
  std::vector<int> levels_;
};

}  // namespace cleave
