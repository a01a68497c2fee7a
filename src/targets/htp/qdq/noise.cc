#include "targets/htp/qdq/noise.h"

#include <algorithm>
#include <queue>

#include "ops/expr/tensors.h"
#include "targets/htp/qdq/roles.h"

namespace cleave::htp {
namespace {

// About ten seconds on two cores. A large model gets more, since it has at least kFewestRuns.
constexpr double kRankingFlops = 1e12;
constexpr double kFewestRuns = 32;
constexpr double kMostRuns = 400;

struct NoisyRun {
  auto operator<=>(const NoisyRun&) const = default;

  double noise;
  size_t begin;
  size_t end;
};

}  // namespace

double flops_of(const Node& node) {
  if (!node.has(kComputeBound) || node.op().flops == nullptr) return 0;
  if (!have_shapes(node.inputs()) || !node.output()->has_shape()) return 0;
  return static_cast<double>(node.op().flops(node).constant().value_or(0));
}

Sensitivities::Sensitivities(const Model& model, std::vector<Switchboard::Layer> layers, const Calibration& calibration,
                             const Laboratory& laboratory) {
  double flops = 1;
  for (const Node& node : model.graph()) flops += flops_of(node);
  runs_ = static_cast<size_t>(std::clamp(kRankingFlops / flops, kFewestRuns, kMostRuns));
  samples_ = kRankingFlops / flops > 2 * kMostRuns ? 2 : 1;
  open_ = [&, switched = std::move(layers)] {
    return std::make_unique<Switchboard>(model, switched, [](Experiment&) {}, calibration, laboratory);
  };
}

double Sensitivities::of(const Choice& choice) {
  if (const auto found = known_.find(choice); found != known_.end()) return found->second;
  if (!switchboard_) switchboard_ = open_();
  return known_[choice] = switchboard_->sensitivity_of(choice, samples_);
}

// Behind a DequantizeLinear, ONNX Runtime's optimiser would round the input to 8 bits too.
Experiment::Form with_narrow_weights(const Weights& weights) {
  return [weights](Builder& builder, const Node& layer) {
    Values operands = layer.inputs();
    operands[1] = constant(builder, weights.integers).to(DType::kF32) * constant(builder, weights.scales);
    return builder.add_like(layer, operands).output();
  };
}

Value* add_half_form(Builder& builder, const Node& node) {
  const auto round = [&](Value* x) { return Expr(builder, x).to(DType::kF16).to(DType::kF32); };
  Values operands = node.inputs();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_data(node, i)) operands[i] = round(operands[i]);
  }
  return round(builder.add_like(node, operands).output());
}

std::vector<NoisyPlace> find_noisy_places(size_t count, const std::function<double(const Choice&)>& sensitivity_of,
                                          double least_noise, size_t most_runs) {
  std::priority_queue<NoisyRun> open;
  size_t runs = 0;
  const auto measure = [&](size_t begin, size_t end) {
    Choice choice(count);
    for (size_t place = begin; place < end; ++place) choice[place] = true;
    const double sensitivity = sensitivity_of(choice);
    if (sensitivity * sensitivity >= least_noise) open.push({sensitivity * sensitivity, begin, end});
    ++runs;
  };
  if (count > 0) measure(0, count);
  std::vector<NoisyPlace> found;
  while (!open.empty()) {
    const NoisyRun run = open.top();
    open.pop();
    if (run.end - run.begin > 1 && runs < most_runs) {
      measure(run.begin, (run.begin + run.end) / 2);
      measure((run.begin + run.end) / 2, run.end);
      continue;
    }
    const double share = run.noise / static_cast<double>(run.end - run.begin);
    for (size_t place = run.begin; place < run.end && share >= least_noise; ++place) found.push_back({place, share});
  }
  std::ranges::stable_sort(found, std::greater(), &NoisyPlace::noise);
  return found;
}

}  // namespace cleave::htp
