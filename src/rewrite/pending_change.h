// Works out what a finished Patch would do, without touching the graph, and then does it. For the driver.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "rewrite/patch.h"

namespace cleave {

class PendingChange {
 public:
  explicit PendingChange(Patch& patch);

  // Why it cannot be applied, or empty: a consumed node would live on, or an operand comes too late.
  std::string obstacle() const;
  // The new nodes that would stay.
  std::vector<const Node*> added() const;
  // The old nodes that would go.
  std::vector<const Node*> removed() const;
  // Bytes of constants that would come into use, less those that would go out of it.
  int64_t growth() const { return growth_; }

  // Returns the first node of the root's graph that is worth another look; null at the graph's end.
  Node* apply();

 private:
  void choose_anchor();
  void find_dying_nodes();
  void measure_growth();
  bool is_needed(const Value* value) const;
  bool is_staged(const Node* node) const { return staged_.contains(node); }
  Origins merged_origins() const;
  void redirect_uses();

  Patch& patch_;
  Node* anchor_ = nullptr;
  std::unordered_set<const Node*> staged_;
  std::unordered_map<const Value*, int64_t> use_change_;
  std::vector<Node*> dying_;  // Users before their producers.
  std::unordered_set<const Node*> is_dying_;
  int64_t growth_ = 0;
};

}  // namespace cleave
