// What the nodes downstream of an input demand of its values.
#pragma once

#include <functional>
#include <optional>

#include "ir/node.h"

namespace cleave {

struct Demands {
  // It indexes a table with this many rows.
  std::optional<int64_t> index_limit;
  // It decides a size or a trip count, so it must stay small and positive.
  bool sets_sizes = false;
  // It takes part in an integer division.
  bool is_dividend = false;
  bool is_divisor = false;
  // It is the argument of a sinusoid, as a position or a timestep is.
  bool is_angle = false;
};

Demands demands_on(const Value& input);

// Visits the uses of an input, and of all that is computed from it element by element or merely moved. The walk goes
// on past a use only if `visit` returns true.
void follow_elements(const Value& input, const std::function<bool(const Use&)>& visit);

}  // namespace cleave
