// Changes to made-up inputs that take a model's comparisons the other way.
#pragma once

#include <functional>

#include "verify/feeds.h"

namespace cleave {

using Steer = std::function<void(FeedPlan& plan)>;

// Each sets one input, or one of `sizes`, to a value on which the condition of an If or a Loop may turn.
std::vector<Steer> steers_for_branches(const Graph& graph, const Sizes& sizes);

// Each puts values among the inputs that they are compared with, and that lie beyond all those in `tried`.
std::vector<Steer> steers_for_comparisons(const Graph& graph, const std::vector<Feed>& tried);

}  // namespace cleave
