// Runs a source model and records what it gives, so that it need not be in memory beside its compiled form.
#pragma once

#include <string>
#include <vector>

#include "cleave/progress.h"
#include "ir/graph.h"
#include "runtime/session.h"
#include "verify/feeds.h"

namespace cleave {

// One set of inputs, and each output's tensors.
struct Trial {
  std::string description;
  Feed feed;
  std::vector<std::vector<Tensor>> expected;
};

struct Reference {
  std::vector<std::string> output_names;
  std::vector<Trial> trials;
  // Why there are no trials.
  std::string obstacle;
};

struct ReferenceOptions {
  // Real inputs. They come first, and it is an Error if the model refuses them.
  std::optional<Feed> data;
  // Whether to make up inputs too.
  bool synthesise = true;
  Sizes fixed_sizes;
  // Made-up inputs are not tried at sizes where one inner tensor would take more than this.
  uint64_t largest_tensor_bytes = UINT64_MAX;
  Progress progress;
};

// Gives each output's tensors, or throws Error if the model refuses the inputs.
using RunModel = std::function<std::vector<std::vector<Tensor>>(const Feed&)>;

// `graph` describes the model that is run.
Reference record_reference(const RunModel& run, const Graph& graph, const ReferenceOptions& options);
Reference record_reference(const RuntimeSession& session, const Graph& graph, const ReferenceOptions& options);

// Made-up inputs may keep a Loop from ever ending, so a graph with one runs under a time limit. 0 for none.
double time_limit_for(const Graph& graph);

}  // namespace cleave
