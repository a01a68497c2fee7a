// Tells the models in which the runtime's work for each node, and each fork of its pool, are felt.
#pragma once

#include "ir/graph.h"

namespace cleave {

// How a run of its `ai.cleave` nodes is best called.
struct Chaining {
  // A team costs a fork of the pool even if no step would have made one.
  static constexpr int64_t kFewestStepsOfATeam = 4;

  bool gathers_team(int64_t steps) const { return repays_team && steps >= kFewestStepsOfATeam; }
  bool joins(int64_t steps) const { return gathers_team(steps) || (has_tiny_steps && steps > 1); }

  // The steps are short, as in a network for phones, but have enough work together for several threads.
  bool repays_team = false;
  // They take microseconds, so that even the runtime's own work for a node is felt.
  bool has_tiny_steps = false;
};

// It goes by the work for one sample.
Chaining chaining_for(const Graph& graph);

// Whether the value is the result of an `ai.cleave` node, or such a result under another shape.
bool comes_from_kernel(Value* value);

}  // namespace cleave
