// Runs a source model and records what it gives, so that it need not be in memory beside its compiled form.
#pragma once

#include <string>
#include <vector>

#include "cleave/progress.h"
#include "ir/graph.h"
#include "quantise/samples.h"
#include "runtime/session.h"
#include "verify/branches.h"
#include "verify/feeds.h"
#include "verify/state.h"

namespace cleave {

// One set of inputs, and what the source gives for it.
struct Trial {
  std::string description;
  Feed feed;
  Outputs expected;
  bool is_given = false;
  bool has_large_scalars = false;
  // It has made-up integers beyond 32 bits, for a target that may fail the run where it cannot be right.
  bool may_be_refused = false;
  // The inputs that are outputs of the trial before. Each model is fed its own.
  Feedback feedback;
  // The outputs that came out otherwise when the source ran again.
  std::set<size_t> varying;
  // Empty if they were not traced.
  BranchSet branches;
};

struct Reference {
  std::vector<std::string> output_names;
  std::vector<Trial> trials;
  // Why there are no trials.
  std::string obstacle;
  bool source_loads = true;
};

struct ReferenceOptions {
  // Real inputs. A few of them come first, and it is an Error if the model refuses one.
  Samples data;
  // Whether to make up inputs too.
  bool synthesise = true;
  Sizes fixed_sizes;
  // The model's size, which sets how much memory and work made-up inputs may take.
  uint64_t file_bytes = 0;
  // Adds a trial with integers that 32 bits do not hold, for a target that computes with no more.
  bool wide_integers = false;
  // Without it no inputs are steered into branches.
  TraceBranches trace;
  Progress progress;
};

// Throws Error if the model refuses the inputs.
using RunModel = std::function<Outputs(const Feed&)>;

// `graph` describes the model that is run.
Reference record_reference(const RunModel& run, const Graph& graph, const ReferenceOptions& options);
Reference record_reference(const RuntimeSession& session, const Graph& graph, const ReferenceOptions& options);

// Made-up inputs may keep a Loop from ever ending, so a graph with one runs under a time limit. 0 for none.
double time_limit_for(const Graph& graph);

}  // namespace cleave
