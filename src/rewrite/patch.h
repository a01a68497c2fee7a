// A change to a graph, built by a rule and then applied wholly or not at all.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "rewrite/pattern.h"

namespace cleave {

struct Outcome {
  enum Kind : uint8_t { kNoMatch, kDeclined, kRewritten };
  Kind kind = kNoMatch;
  std::string reason;
};

// New nodes are typed as they are added, and enter the graph just before the earliest node that is replaced.
// They count as uses of their inputs from the start, so ask about uses before adding any.
class Patch final : public Builder {
 public:
  explicit Patch(const Node& root) : Builder(root.graph()), root_(root) {}
  ~Patch() override;

  // Matches a pattern that ends in the node or value, and consumes the nodes of the match.
  bool match(const Node& node, const m::Pattern& pattern) { return match(node.output(), pattern); }
  bool match(Value* value, const m::Pattern& pattern);
  // The same without consuming: for a part that other nodes may go on reading.
  static bool match_shared(Value* value, const m::Pattern& pattern);
  // The patch is declined unless this node dies with it: otherwise its work would be done twice.
  void consume(const Node& node) { consumed_.push_back(&node); }

  // Each returns Outcome::kRewritten. They may be called several times, for values of the root's graph.
  Outcome replace(Value* old_value, Value* new_value);
  Outcome replace(const Node& node, Value* first_output) { return replace(node.output(), first_output); }
  Outcome replace(const Node& node, const Values& outputs);

  Value* constant(const Tensor& tensor) override;

  // Whether the target can hold this new node as one operator. For a rule with two spellings to choose from: the
  // driver declines an unwritable patch by itself.
  static bool is_writable(const Node& node);

 private:
  friend class PendingChange;

  struct Replacement {
    Value* old_value;
    Value* new_value;
  };

  void check(const NodeSpec& spec) const override;
  Node& place(std::unique_ptr<Node> node) override;

  const Node& root_;
  uint64_t mark_ = Dim::mark();
  std::vector<std::unique_ptr<Node>> staged_;
  std::vector<const Node*> consumed_;
  std::vector<Replacement> replacements_;
  Values touched_constants_;  // Released at the end, if nothing reads them.
};

}  // namespace cleave
