#include "verify/reference.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os/file.h"
#include "ops/ops.h"
#include "quantise/spill.h"
#include "tensor/recipes.h"
#include "verify/cost.h"
#include "verify/data.h"
#include "verify/decoder.h"
#include "verify/sensitivity.h"
#include "verify/steering.h"

namespace cleave {
namespace {

// Each trial's outputs are kept until the end.
constexpr size_t kMostGivenTrials = 4;
constexpr size_t kSizesWanted = 2;
constexpr int kSteps = 3;
// As deep as branches are steered into, beyond those that the first trials take.
constexpr int kSteeringRounds = 3;
constexpr double kFewestAttempts = 6;
constexpr double kMostAttempts = 96;

// What made-up inputs may cost, in proportion to the model.
class Budget {
 public:
  explicit Budget(uint64_t file_bytes) : file_bytes_(file_bytes) {}

  // Room for the activations of any model of ordinary proportions, but not for a fill that only a file's header asks
  // for.
  uint64_t largest_tensor_bytes() const { return (uint64_t{512} << 20) + 4 * file_bytes_; }

  // Enough for 300 tokens through a dense model, and a few seconds at the most.
  double flops() const { return std::clamp(160 * static_cast<double>(file_bytes_), 16e9, 250e9); }

  bool allows_large_trial(const Cost& cost) const {
    // A tensor of unknown size may hold a score for each pair of positions.
    constexpr double kMostBlindPositions = 4096;
    const bool fits_memory = cost.largest_tensor_bytes <= (uint64_t{16} << 20) + file_bytes_ / 8 &&
                             (cost.is_complete || cost.positions <= kMostBlindPositions);
    return fits_memory && cost.flops <= flops();
  }

  size_t steering_attempts(const Cost& cost) const {
    const double each = cost.flops + 16 * static_cast<double>(file_bytes_) + 1;
    return static_cast<size_t>(std::clamp(flops() / each, kFewestAttempts, kMostAttempts));
  }

 private:
  uint64_t file_bytes_;
};

// A decoder's outputs include the caches of all its layers, and every trial's are needed until the end.
Outputs mapped_if_large(Outputs outputs) {
  constexpr size_t kMostBytesHeld = size_t{4} << 20;
  std::vector<Tensor*> all;
  size_t bytes = 0;
  for (std::vector<Tensor>& tensors : outputs) {
    for (Tensor& tensor : tensors) bytes += all.emplace_back(&tensor)->byte_size();
  }
  if (bytes <= kMostBytesHeld) return outputs;
  try {
    spill(all, os::temporary_folder());
  } catch (const Error&) {
    return outputs;  // A full disk is no reason to lose a trial.
  }
  return outputs;
}

bool has_wide_integers(const Feed& feed) {
  const auto is_wide = [](int64_t value) { return !std::in_range<int32_t>(value); };
  return std::ranges::any_of(feed, [&](const auto& input) {
    return is_integer(input.second.dtype()) && std::ranges::any_of(input.second.to_ints(), is_wide);
  });
}

int64_t largest_of(const Sizes& sizes, const Sizes& implied) {
  int64_t largest = 0;
  for (const auto& [name, size] : sizes) largest = std::max(largest, implied.contains(name) ? 0 : size);
  return largest;
}

std::string describe(const FeedPlan& plan) {
  std::string description = format("{} inputs", plan.positive ? "positive" : "signed");
  if (plan.large_scalars) description += ", large scalars";
  if (plan.wide_integers) description += ", wide integers";
  if (!plan.sizes.empty()) description += ", " + to_string(plan.sizes);
  for (const auto& [name, value] : plan.filled) description += format(", {} filled with {}", name, value);
  for (const auto& [name, value] : plan.sprinkled) description += format(", {} in {}", value, name);
  return description;
}

// A made-up trial, and how to make more like it.
struct Attempt {
  FeedPlan plan;
  Trial trial;
};

class Recorder {
 public:
  Recorder(const RunModel& run, const Graph& graph, const ReferenceOptions& options)
      : run_(run), graph_(graph), options_(options), budget_(options.file_bytes), feedback_(feedback_in(graph)) {
    const OutputNumerics numerics = numerics_of(graph);
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      if (numerics.at(graph.output_ports()[i].name).is_random) random_outputs_.insert(i);
      if (numerics.at(graph.output_ports()[i].name).has_spare_rows) outputs_with_spare_rows_.insert(i);
    }
    // Two models that are each fed their own random state would part ways.
    std::erase_if(feedback_, [&](const auto& link) { return random_outputs_.contains(link.second); });
  }

  Reference record() {
    for (const size_t index : evenly_spread(options_.data.count, kMostGivenTrials)) record_data(index);
    try {
      if (options_.synthesise) record_made_up_inputs();
    } catch (const TimeoutError& error) {
      reference_.obstacle = error.what();
    }
    reference_.obstacle =
        trials().empty() ? "the source does not run on made-up inputs, so give --data: " + reference_.obstacle : "";
    return std::move(reference_);
  }

 private:
  std::vector<Trial>& trials() { return reference_.trials; }

  bool is_all_finite(const Trial& trial) const {
    const auto is_fine = [](const Tensor& tensor) { return !is_float(tensor.dtype()) || is_finite(tensor); };
    for (size_t i = 0; i < trial.expected.size(); ++i) {
      if (!outputs_with_spare_rows_.contains(i) && !std::ranges::all_of(trial.expected[i], is_fine)) return false;
    }
    return true;
  }

  Trial run(std::string description, Feed feed) {
    if (options_.progress) options_.progress("running the source on " + description, -1);
    Trial trial{std::move(description), std::move(feed)};
    trial.expected = mapped_if_large(run_(trial.feed));
    if (random_outputs_.empty()) return trial;
    // The inputs may turn the noise off. Several runs, since a tossed coin may fall the same way twice.
    constexpr int kRepeats = 8;
    for (int repeat = 0; repeat < kRepeats && trial.varying != random_outputs_; ++repeat) {
      const Outputs again = run_(trial.feed);
      for (const size_t output : random_outputs_) {
        if (again[output] != trial.expected[output]) trial.varying.insert(output);
      }
    }
    return trial;
  }

  void record_data(size_t index) {
    const Sample sample = options_.data.read(index);
    try {
      trials().push_back(run(sample.description, sample.feed));
    } catch (const Error& error) {
      fail("the model does not run on {}: {}", sample.description, error.what());
    }
    trials().back().is_given = true;
    if (options_.synthesise && index == 0) record_later_steps(sample.feed, sample.description);
  }

  // Empty if the model refuses these inputs. `state` takes the place of those that it names.
  std::optional<Trial> try_plan(const FeedPlan& plan, Feed state = {}) {
    try {
      const uint64_t bytes = cost_of(graph_, plan.sizes).largest_tensor_bytes;
      if (bytes > budget_.largest_tensor_bytes()) fail("one tensor would take {} MB", bytes >> 20);
      state.merge(make_feed(graph_, plan));
      Trial trial = run(describe(plan), std::move(state));
      trial.has_large_scalars = plan.large_scalars;
      trial.may_be_refused = options_.wide_integers && has_wide_integers(trial.feed);
      return trial;
    } catch (const TimeoutError&) {
      throw;
    } catch (const Error& error) {
      if (reference_.obstacle.empty()) reference_.obstacle = error.what();
      return std::nullopt;
    }
  }

  // Large scalars and signed numbers are preferred, unless they take the model outside where it is defined.
  std::optional<Attempt> best_attempt(const FeedPlan& plan) {
    std::optional<Trial> trial = try_plan(plan);
    if (trial && is_all_finite(*trial)) return Attempt{plan, std::move(*trial)};
    FeedPlan tame = plan;
    tame.large_scalars = false;
    tame.positive = true;
    std::optional<Trial> tamed = try_plan(tame);
    if (tamed && (!trial || is_all_finite(*tamed))) return Attempt{tame, std::move(*tamed)};
    return trial ? std::optional(Attempt{plan, std::move(*trial)}) : std::nullopt;
  }

  bool record_if_finite(std::optional<Trial> trial) {
    if (!trial || !is_all_finite(*trial)) return false;
    trials().push_back(std::move(*trial));
    return true;
  }

  void record_made_up_inputs() {
    const std::vector<FeedPlan> plans = record_small_sizes();
    if (plans.empty()) return;
    record_large_size(plans.front());
    record_wide_integers(plans.front());
    record_comparisons(plans.front());
    if (options_.trace && !branches_of(graph_).empty()) record_branches(plans.front());
  }

  std::vector<FeedPlan> record_small_sizes() {
    std::vector<Sizes> candidates = candidate_sizes(graph_, options_.fixed_sizes);
    std::vector<FeedPlan> accepted;
    for (size_t i = 0; i < candidates.size() && accepted.size() < kSizesWanted; ++i) {
      const auto seed = static_cast<uint32_t>(accepted.size());
      std::optional<Attempt> attempt = best_attempt({.sizes = candidates[i], .seed = seed, .large_scalars = seed > 0});
      if (!attempt) continue;
      trials().push_back(std::move(attempt->trial));
      accepted.push_back(attempt->plan);
      // If no other sizes are accepted, these are tried again with other values.
      if (seed == 0) candidates.push_back(candidates[i]);
      // The second seed sets the flags, such as the one that has a merged decoder read its cache.
      if (seed == 1) record_later_steps(attempt->plan);
    }
    return accepted;
  }

  // The last trial's outputs, under the names of the inputs that take them. Empty for a model without state.
  Feed latest_state() {
    Feed state;
    for (const auto& [input, output] : feedback_) {
      const std::vector<Tensor>& given = trials().back().expected[output];
      if (given.size() != 1) return {};
      state.emplace(input, given.front());
    }
    return state;
  }

  void mark_as_step(int step) {
    trials().back().description += format(", at step {} with the state fed back", step);
    trials().back().feedback = feedback_;
  }

  // A decoder gets one more token, and then several unless there is a batch. Any other input stays as it was.
  void record_later_steps(Feed feed, const std::string& description) {
    constexpr int64_t kSeveralTokens = 5;
    for (int step = 2; step <= kSteps; ++step) {
      Feed state = latest_state();
      if (state.empty()) return;
      const bool is_alone =
          feed.contains(kTokensInput) && feed.at(kTokensInput).rank() > 0 && feed.at(kTokensInput).shape().front() == 1;
      const std::optional<Feed> next = next_step(feed, state, step > 2 && is_alone ? kSeveralTokens : 1);
      state.merge(feed);
      feed = next.value_or(state);
      try {
        if (!record_if_finite(run(description, fit_feed({feed.begin(), feed.end()}, graph_, "the state")))) return;
      } catch (const Error&) {
        return;
      }
      mark_as_step(step);
    }
  }

  void record_later_steps(FeedPlan plan) {
    // The sizes of such caches do not say how many tokens they hold.
    if (has_caches_with_room(graph_)) return record_later_steps(trials().back().feed, describe(plan));
    plan.large_scalars = false;
    for (int step = 2; step <= kSteps; ++step) {
      const Feed state = latest_state();
      if (state.empty()) return;
      plan.seed += 2;
      const auto is_accepted = [&](const Sizes& sizes) {
        plan.sizes = sizes;
        return record_if_finite(try_plan(plan, state));
      };
      if (std::ranges::none_of(sizes_for_next_step(graph_, plan.sizes, state), is_accepted)) return;
      mark_as_step(step);
    }
  }

  // Kernels choose their methods by size, so small inputs leave out those that matter in production.
  void record_large_size(FeedPlan plan) {
    const Sizes implied = sizes_implied_by_caches(graph_);
    const int64_t small = largest_of(plan.sizes, implied);
    plan.seed = 3;
    for (const Sizes& sizes : large_sizes(graph_, options_.fixed_sizes)) {
      if (largest_of(sizes, implied) <= small || !budget_.allows_large_trial(cost_of(graph_, sizes))) continue;
      plan.sizes = sizes;
      std::optional<Trial> trial = try_plan(plan);
      if (!trial) continue;
      trials().push_back(std::move(*trial));
      if (has_caches_with_room(graph_)) record_later_steps(plan);
      return;
    }
  }

  void record_wide_integers(FeedPlan plan) {
    if (!options_.wide_integers) return;
    const Feed narrow = make_feed(graph_, plan);
    plan.wide_integers = true;
    if (make_feed(graph_, plan) != narrow) record_if_finite(try_plan(plan));
  }

  void record_comparisons(const FeedPlan& plain) {
    std::vector<Steer> steers = steers_for_comparisons(graph_, feeds_of(trials()));
    steers.resize(std::min(steers.size(), static_cast<size_t>(kFewestAttempts)));
    for (const Steer& steer : steers) record_if_finite(try_plan(steered(plain, steer)));
  }

  static FeedPlan steered(FeedPlan plan, const Steer& steer) {
    steer(plan);
    return plan;
  }

  static std::vector<Feed> feeds_of(const std::vector<Trial>& trials) {
    std::vector<Feed> feeds;
    for (const Trial& trial : trials) feeds.push_back(trial.feed);
    return feeds;
  }

  void trace(std::vector<Trial>& trials) const {
    if (trials.empty()) return;
    const std::vector<BranchSet> taken = options_.trace(feeds_of(trials));
    for (size_t i = 0; i < trials.size(); ++i) trials[i].branches = taken[i];
  }

  // Tries each steer on each plan that has led somewhere new, and keeps the trials that do so in their turn.
  void record_branches(const FeedPlan& plain) {
    trace(trials());
    for (const Trial& trial : trials()) reached_.insert(trial.branches.begin(), trial.branches.end());
    const std::vector<Steer> steers = steers_for_branches(graph_, plain.sizes);
    const size_t most_attempts = budget_.steering_attempts(cost_of(graph_, plain.sizes));
    std::vector<FeedPlan> starts{plain};
    for (int round = 0; round < kSteeringRounds && reached_.size() < branches_of(graph_).size(); ++round) {
      std::vector<FeedPlan> plans;
      for (const FeedPlan& start : starts) {
        for (const Steer& steer : steers) plans.push_back(steered(start, steer));
      }
      // A condition may need two inputs at once, neither of which shows anything alone.
      for (size_t second = 0; round == 1 && second < std::min(steers.size(), most_attempts); ++second) {
        for (size_t first = 0; first < second; ++first)
          plans.push_back(steered(steered(plain, steers[first]), steers[second]));
      }
      plans.resize(std::min(plans.size(), most_attempts));
      starts = record_those_with_new_branches(plans);
    }
  }

  std::vector<FeedPlan> record_those_with_new_branches(const std::vector<FeedPlan>& plans) {
    std::vector<FeedPlan> accepted;
    std::vector<Trial> candidates;
    for (const FeedPlan& plan : plans) {
      std::optional<Attempt> attempt = keeps_fixed_sizes(plan) ? best_attempt(plan) : std::nullopt;
      if (!attempt || !is_all_finite(attempt->trial)) continue;
      accepted.push_back(attempt->plan);
      candidates.push_back(std::move(attempt->trial));
    }
    trace(candidates);
    std::vector<FeedPlan> kept;
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (std::ranges::includes(reached_, candidates[i].branches)) continue;
      reached_.insert(candidates[i].branches.begin(), candidates[i].branches.end());
      trials().push_back(std::move(candidates[i]));
      kept.push_back(accepted[i]);
    }
    return kept;
  }

  bool keeps_fixed_sizes(const FeedPlan& plan) const { return std::ranges::includes(plan.sizes, options_.fixed_sizes); }

  const RunModel& run_;
  const Graph& graph_;
  const ReferenceOptions& options_;
  Budget budget_;
  Feedback feedback_;
  std::set<size_t> random_outputs_;
  std::set<size_t> outputs_with_spare_rows_;
  BranchSet reached_;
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
