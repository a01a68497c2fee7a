#include "verify/reference.h"

#include <algorithm>

#include "base/error.h"
#include "ops/ops.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

constexpr int kSizesWanted = 2;

// 0 if its size does not follow from the inputs' sizes.
uint64_t bytes_of(const Value& value, const Sizes& sizes) {
  if (!value.has_shape()) return 0;
  const auto size_of = [&](Dim symbol) {
    const auto found = symbol.has_unknown_since(0) ? sizes.end() : sizes.find(format_as(symbol));
    return found == sizes.end() ? symbol : Dim(found->second);
  };
  Dim bytes = bit_width(value.dtype()) / 8;
  try {
    for (const Dim size : value.shape())
      bytes = bytes * std::max<int64_t>(size.substitute(size_of).constant().value_or(0), 0);
  } catch (const Error&) {
    return 0;  // These sizes do not broadcast here, which matters only if the node runs.
  }
  return bytes.constant().value_or(INT64_MAX);
}

uint64_t largest_tensor(const Graph& graph, const Sizes& sizes) {
  uint64_t largest = 0;
  for_each_node(graph, [&](const Node& node) {
    for (const Value* output : node.outputs()) largest = std::max(largest, bytes_of(*output, sizes));
  });
  return largest;
}

bool is_all_finite(const Trial& trial) {
  const auto is_fine = [](const Tensor& tensor) { return !is_float(tensor.dtype()) || is_finite(tensor); };
  return std::ranges::all_of(trial.expected,
                             [&](const auto& tensors) { return std::ranges::all_of(tensors, is_fine); });
}

class Recorder {
 public:
  Recorder(const RunModel& run, const Graph& graph, const ReferenceOptions& options)
      : run_(run), graph_(graph), options_(options) {}

  Reference record() {
    if (options_.data) record_data(*options_.data);
    if (options_.synthesise) record_made_up_inputs();
    if (!reference_.trials.empty()) reference_.obstacle.clear();
    return std::move(reference_);
  }

 private:
  Trial run(std::string description, Feed feed) {
    if (options_.progress) options_.progress("running the source on " + description, -1);
    Trial trial{std::move(description), std::move(feed)};
    trial.expected = run_(trial.feed);
    return trial;
  }

  void record_data(const Feed& feed) {
    try {
      reference_.trials.push_back(run("the given data", feed));
    } catch (const Error& error) {
      fail("the model does not run on the given data: {}", error.what());
    }
  }

  // Empty if the model refuses these inputs.
  std::optional<Trial> try_plan(const FeedPlan& plan) {
    std::string description = format("{} inputs", plan.positive ? "positive" : "signed");
    if (plan.large_scalars) description += ", large scalars";
    if (!plan.sizes.empty()) description += ", " + to_string(plan.sizes);
    try {
      if (const uint64_t bytes = largest_tensor(graph_, plan.sizes); bytes > options_.largest_tensor_bytes) {
        fail("one tensor would take {} MB", bytes >> 20);
      }
      return run(description, make_feed(graph_, plan));
    } catch (const TimeoutError&) {
      throw;
    } catch (const Error& error) {
      if (reference_.obstacle.empty()) reference_.obstacle = error.what();
      return std::nullopt;
    }
  }

  // Large scalars and signed numbers are preferred, unless they take the model outside where it is defined.
  std::optional<Trial> best_trial(FeedPlan plan) {
    std::optional<Trial> trial = try_plan(plan);
    if (trial && is_all_finite(*trial)) return trial;
    plan.large_scalars = false;
    plan.positive = true;
    std::optional<Trial> tame = try_plan(plan);
    return tame && (!trial || is_all_finite(*tame)) ? tame : trial;
  }

  void record_made_up_inputs() {
    std::vector<Sizes> candidates = candidate_sizes(graph_, options_.fixed_sizes);
    uint32_t accepted = 0;
    try {
      for (size_t i = 0; i < candidates.size() && accepted < kSizesWanted; ++i) {
        std::optional<Trial> trial =
            best_trial({.sizes = candidates[i], .seed = accepted, .large_scalars = accepted > 0});
        if (!trial) continue;
        reference_.trials.push_back(std::move(*trial));
        // If no other sizes are accepted, these are tried again with other values.
        if (++accepted == 1) candidates.push_back(candidates[i]);
      }
    } catch (const TimeoutError& error) {
      reference_.obstacle = error.what();
    }
    if (!reference_.obstacle.empty()) {
      reference_.obstacle =
          format("the source does not run on made-up inputs, so give --data: {}", reference_.obstacle);
    }
  }

  const RunModel& run_;
  const Graph& graph_;
  const ReferenceOptions& options_;
  Reference reference_;
};

}  // namespace

Reference record_reference(const RuntimeSession& session, const Graph& graph, const ReferenceOptions& options) {
  Reference reference = record_reference([&](const Feed& feed) { return session.run_values(feed); }, graph, options);
  reference.output_names = session.output_names();
  return reference;
}

Reference record_reference(const RunModel& run, const Graph& graph, const ReferenceOptions& options) {
  return Recorder(run, graph, options).record();
}

double time_limit_for(const Graph& graph) {
  constexpr double kSecondsForLoops = 30;
  bool has_loop = false;
  for_each_node(graph, [&](const Node& node) { has_loop |= node.is(op::Loop); });
  return has_loop ? kSecondsForLoops : 0;
}

}  // namespace cleave
