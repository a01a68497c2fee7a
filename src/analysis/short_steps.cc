#include "analysis/short_steps.h"

#include <algorithm>
#include <ranges>

#include "abi/parts.h"
#include "analysis/reshaping.h"
#include "base/error.h"
#include "ops/queries.h"

namespace cleave {
namespace {

bool has_fixed_samples(const Value* input) {
  return input->has_shape() && std::ranges::all_of(input->shape() | std::views::drop(1), &Dim::is_constant);
}

// The first size of each input counts as 1. Empty if the work depends on any other.
std::optional<int64_t> flops_for_one_sample(const Node& node, const Graph& graph) {
  if (node.op().flops == nullptr) return 0;
  if (!have_shapes(node.inputs()) || !node.output()->has_shape()) return std::nullopt;
  const auto one_if_batch = [&](Dim symbol) {
    const auto starts_with_it = [&](const Value* input) { return input->rank() > 1 && input->dim(0) == symbol; };
    return std::ranges::any_of(graph.inputs(), starts_with_it) ? Dim(1) : symbol;
  };
  try {
    return node.op().flops(node).substitute(one_if_batch).constant();
  } catch (const Error&) {
    return std::nullopt;  // The model does not take a batch of one.
  }
}

}  // namespace

Chaining chaining_for(const Graph& graph) {
  constexpr double kLeastFlopsOfATeam = 1e6;
  constexpr double kMostFlopsOfATinyStep = 2e6;
  // A step of more work hardly feels a fork.
  constexpr double kMostFlopsOfAShortStep = 50e6;
  if (!std::ranges::all_of(graph.inputs(), has_fixed_samples)) return {};
  int64_t steps = 0;
  double flops = 0;
  for (const Node& node : graph) {
    if (node.op().domain != abi::kDomain) continue;
    const std::optional<int64_t> own = flops_for_one_sample(node, graph);
    if (!own) return {};
    flops += static_cast<double>(*own);
    ++steps;
  }
  if (steps == 0) return {};
  const double mean = flops / static_cast<double>(steps);
  return {.repays_team =
              steps >= Chaining::kFewestStepsOfATeam && flops >= kLeastFlopsOfATeam && mean <= kMostFlopsOfAShortStep,
          .has_tiny_steps = steps > 1 && mean <= kMostFlopsOfATinyStep};
}

bool comes_from_kernel(Value* value) {
  const Node* producer = before_reshapes(value)->producer();
  return producer != nullptr && producer->op().domain == abi::kDomain;
}

}  // namespace cleave
