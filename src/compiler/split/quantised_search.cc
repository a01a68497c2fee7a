#include "compiler/split/quantised_search.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "targets/htp/htp.h"

namespace cleave {
namespace {

using htp::NumberFormat;
using Decisions = htp::Quantiser::Decisions;

// The simulator is always a little noisier than the CPU, and a second run of it costs more than this does.
constexpr double kShareOfTheLimit = 0.98;

double error_at(double db) { return std::pow(10, -db / 20); }

// The quantised model of one choice of formats.
struct Candidate {
  // The place of the float node that a task serves. The workload has added copies of some DequantizeLinear nodes.
  size_t owner_of(int task) const {
    const Node* node = plan.workload->tasks()[task].node;
    while (!owners.contains(node)) node = node->input(0)->producer();
    return owners.at(node);
  }

  bool only_converts(int task) const {
    return is_one_of(*plan.workload->tasks()[task].node, {&op::Cast, &op::QuantizeLinear, &op::DequantizeLinear});
  }

  QuantisedPlan plan;
  htp::Owners owners;
  Placements placements;
  Decisions decisions;
  // What the quantiser expected.
  double error = 0;
};

class QuantisedSearch {
 public:
  explicit QuantisedSearch(const QuantisedSearchInput& input)
      : input_(input),
        allowed_(error_at(input.options.min_db)),
        quantiser_(input.floats.model(), input.laboratory, quantiser_options()) {}

  QuantisedPlan run() {
    if (input_.examples == nullptr) return unproved_plan();
    choose_and_confirm();
    constexpr int kMostRounds = 4;
    for (int round = 0; round < kMostRounds && !passes() && is_within_reach(); ++round) {
      if (!widen_suspects() && !give_wide_layers_fp16()) break;
    }
    if (!passes()) give_up_integers();
    current_.plan.found.tried = std::move(tried_);
    current_.plan.simulator_runs = runs_;
    return std::move(current_.plan);
  }

 private:
  // Null for a node that only prepares a weight.
  const Placement* float_placement(const Node& node) const {
    const int task = input_.floats.producer_of(*node.output());
    return task >= 0 ? &input_.placements[task] : nullptr;
  }

  htp::QuantiserOptions quantiser_options() const {
    const auto is_elsewhere = [this](const Node& node) {
      return float_placement(node) != nullptr && float_placement(node)->device != kHtpDevice;
    };
    const auto may_leave = [this](const Node& node) {
      return input_.plan_options.has_host && float_placement(node) != nullptr && !float_placement(node)->is_pinned;
    };
    return {.is_exempt = input_.is_exempt,
            .is_elsewhere = is_elsewhere,
            .may_leave = may_leave,
            .has_wide_products = htp::find_soc(input_.options.soc).has_wide_products(),
            .judges_each_sample = true};
  }

  double db() const { return current_.plan.found.measurement.db; }
  bool passes() const { return db() >= input_.options.min_db && is_within_reach(); }
  bool is_within_reach() const { return current_.error <= allowed_; }

  Placement placement_of(const Candidate& candidate, int task) const {
    const size_t owner = candidate.owner_of(task);
    const Node& node = quantiser_.node(owner);
    const auto& [number_format, reason] = candidate.decisions[owner];
    Placement placement =
        float_placement(node) != nullptr ? *float_placement(node) : Placement{std::string(kHtpDevice)};
    if (reason.empty()) return placement;
    if (number_format == NumberFormat::kElsewhere) return {std::string(kHostDevice), reason};
    // The conversions around a node are not counted with it.
    if (!candidate.only_converts(task)) placement.reason = format("{}, since {}", htp::name_of(number_format), reason);
    return placement;
  }

  Candidate candidate_of_choice(double error) const {
    Candidate candidate{.decisions = quantiser_.decisions(), .error = error};
    QuantisedPlan& plan = candidate.plan;
    plan.model = input_.floats.model().clone();
    candidate.owners = quantiser_.write(*plan.model);
    plan.workload = std::make_unique<Workload>(*plan.model, input_.options.constants);
    plan.quantisation = quantiser_.report(allowed_, error);
    for (int task = 0; task < std::ssize(plan.workload->tasks()); ++task)
      candidate.placements.push_back(placement_of(candidate, task));
    return candidate;
  }

  // Returns whether a plan has moved any node to the CPU, where it is from now on to have floats.
  bool adopt_moves(const Candidate& candidate, const Plan& plan) {
    Decisions floor = quantiser_.floor();
    for (int task = 0; task < std::ssize(plan.placements); ++task) {
      if (plan.placements[task].device != candidate.placements[task].device && !candidate.only_converts(task))
        floor[candidate.owner_of(task)] = {NumberFormat::kElsewhere, plan.placements[task].reason};
    }
    if (floor == quantiser_.floor()) return false;
    quantiser_.set_floor(std::move(floor));
    return true;
  }

  // A node that has left may strand its neighbours, which the planner then moves to the CPU too.
  double choose(double limit) {
    while (true) {
      const double error = quantiser_.choose(limit);
      const Candidate candidate = candidate_of_choice(error);
      if (!adopt_moves(candidate, make_plan(*candidate.plan.workload, candidate.placements, input_.plan_options)))
        return error;
    }
  }

  QuantisedPlan unproved_plan() {
    const double error = choose(kShareOfTheLimit * allowed_);
    if (error > allowed_) leave_all_in_floats();
    Candidate candidate = candidate_of_choice(error > allowed_ ? 0 : error);
    candidate.plan.found.plan = make_plan(*candidate.plan.workload, candidate.placements, input_.plan_options);
    return std::move(candidate.plan);
  }

  // With a `min_db` the search moves nodes to the CPU as they are. Without, it only mends what the HTP fails on.
  void measure_choice(double error, double min_db = -HUGE_VAL) {
    current_ = candidate_of_choice(error);
    QuantisedPlan& plan = current_.plan;
    Simulator simulator(*plan.workload, *input_.examples, input_.options);
    plan.found = search_plan(*plan.workload, current_.placements, input_.plan_options, std::string(kHtpDevice), min_db,
                             simulator);
    runs_ += simulator.runs();
    tried_.insert(tried_.end(), plan.found.tried.begin(), plan.found.tried.end());
  }

  void widen(const std::vector<Suspect>& suspects) {
    Decisions floor = quantiser_.floor();
    std::set<size_t> seen;
    for (const Suspect& suspect : suspects) {
      const size_t owner = current_.owner_of(suspect.task);
      if (seen.insert(owner).second) quantiser_.widen(floor, owner, suspect.reason);
    }
    quantiser_.set_floor(std::move(floor));
  }

  // A node that the HTP fails on gets fp16, and if it fails on that too, goes to the CPU in float32.
  void choose_and_measure(double limit) {
    constexpr int kMostRounds = 4;
    for (int round = 0; round < kMostRounds; ++round) {
      if (round > 0) widen(current_.plan.found.failed);
      const double error = choose(limit);
      if (error > allowed_) {
        current_ = candidate_of_choice(error);
        return;
      }
      measure_choice(error);
      if (current_.plan.found.failed.empty()) return;
    }
  }

  // While the HTP's own noise leaves room, the quantiser's limit is lowered by that much.
  void choose_and_confirm() {
    constexpr int kMostRounds = 3;
    constexpr double kLeastRoom = 0.05;
    double limit = kShareOfTheLimit * allowed_;
    choose_and_measure(limit);
    for (int round = 0; round < kMostRounds && !passes() && current_.error <= limit; ++round) {
      const double own_noise = std::pow(error_at(db()), 2) - std::pow(current_.error, 2);
      const double room = allowed_ * allowed_ - own_noise;
      if (room < kLeastRoom * allowed_ * allowed_) return;
      // Wider weights add a little to the HTP's own noise, so each round leaves more to spare.
      limit = std::pow(kShareOfTheLimit, 1 + 4 * round) * std::sqrt(room);
      choose_and_measure(limit);
    }
  }

  // Runs `change`, which widens the quantiser's floor, up to this many times, and takes it back unless it gains.
  bool keep_if_better(int attempts, const std::function<void(Decisions& floor)>& change) {
    constexpr double kLeastGainInDb = 0.5;
    const double wanted = db() + kLeastGainInDb;
    const Decisions first_floor = quantiser_.floor();
    Candidate before = std::move(current_);
    for (int attempt = 0; attempt < attempts; ++attempt) {
      Decisions floor = quantiser_.floor();
      change(floor);
      if (floor == quantiser_.floor()) break;
      quantiser_.set_floor(std::move(floor));
      choose_and_confirm();
      if (passes() || (is_within_reach() && db() >= wanted)) return true;
    }
    quantiser_.set_floor(first_floor);
    current_ = std::move(before);
    return false;
  }

  // The nodes at which the HTP departs from the CPU get fp16, and if that is no better, the CPU.
  bool widen_suspects() {
    const QuantisedPlan& plan = current_.plan;
    Simulator simulator(*plan.workload, *input_.examples, input_.options);
    std::map<size_t, std::string> reasons;
    for (const Suspect& suspect : worst_suspects(*plan.workload, plan.found, std::string(kHtpDevice), simulator))
      reasons.emplace(current_.owner_of(suspect.task), suspect.reason);
    runs_ += simulator.runs();
    return keep_if_better(2, [&](Decisions& floor) {
      for (const auto& [owner, reason] : reasons) quantiser_.widen(floor, owner, reason);
    });
  }

  // The HTP's products of two 16-bit integers drop their lowest bits, which adds up over many layers.
  bool give_wide_layers_fp16() {
    const Decisions chosen = current_.decisions;
    return keep_if_better(1, [&](Decisions& floor) {
      for (size_t place = 0; place < chosen.size(); ++place) {
        if (chosen[place].format == NumberFormat::kWide)
          quantiser_.widen(floor, place, "the htp's errors with 16-bit weights add up");
      }
    });
  }

  void leave_all_in_floats() {
    Decisions floor = quantiser_.floor();
    for (htp::Quantiser::Decision& decision : floor) {
      if (decision.format <= NumberFormat::kHalf)
        decision = {NumberFormat::kUnchanged, "integers cannot reach --min-db"};
    }
    quantiser_.set_floor(std::move(floor));
  }

  // What is left is the search of a split without --precision.
  void give_up_integers() {
    leave_all_in_floats();
    measure_choice(0, input_.options.min_db);
    adopt_moves(current_, current_.plan.found.plan);
    current_.plan.quantisation = quantiser_.report(allowed_, 0);
  }

  const QuantisedSearchInput& input_;
  double allowed_;
  htp::Quantiser quantiser_;
  Candidate current_;
  std::vector<TriedPlan> tried_;
  int runs_ = 0;
};

}  // namespace

QuantisedPlan search_quantised_plan(const QuantisedSearchInput& input) { return QuantisedSearch(input).run(); }

}  // namespace cleave
