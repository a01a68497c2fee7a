// The outputs that a caller feeds back as the next call's inputs: recurrent state, and caches of keys and values.
#pragma once

#include "verify/feeds.h"

namespace cleave {

// For each such input, the index of its output.
using Feedback = std::map<std::string, size_t>;

// They are told by their types and names: `past_key_values.0.key` and `present.0.key`, `h` and `hn`, `x` and `new_x`.
Feedback feedback_in(const Graph& graph);

// Sizes to try for the next call, given the state that it will be fed. A single new token comes first.
std::vector<Sizes> sizes_for_next_step(const Graph& graph, const Sizes& sizes, const Feed& state);

}  // namespace cleave
