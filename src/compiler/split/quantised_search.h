// Plans a split at --precision w8a16. The quantiser chooses number formats on the CPU, which is fast, and the simulator
// confirms them or shows where the HTP has errors of its own.
#pragma once

#include "compiler/split/simulator.h"
#include "targets/htp/qdq/quantiser.h"

namespace cleave {

struct QuantisedPlan {
  std::unique_ptr<Model> model;
  std::unique_ptr<Workload> workload;
  // Its `tried` has every plan that was measured on the way, and is empty if none was.
  SearchResult found;
  Quantisation quantisation;
  int simulator_runs = 0;
};

struct QuantisedSearchInput {
  // The float model, and where its tasks would go for reasons other than accuracy.
  const Workload& floats;
  const Placements& placements;
  const PlanOptions& plan_options;
  const SplitOptions& options;
  const Laboratory& laboratory;
  htp::NodeTest is_exempt;
  // Null for a plan that is not to be proved.
  const Examples* examples = nullptr;
};

// The first plan that reaches --min-db, or else the last that was tried.
QuantisedPlan search_quantised_plan(const QuantisedSearchInput& input);

}  // namespace cleave
