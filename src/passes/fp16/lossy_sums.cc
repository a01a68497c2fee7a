// The device is modelled on the CPU, so that a compile gives the same file with a GPU and without. Each result is
// rounded, and each product gets noise as large as the error of some of its own sums.
#include "passes/fp16/lossy_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/operands.h"
#include "passes/fp16/accumulation.h"
#include "tensor/compare.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

// Verification allows 1e-2. The rest is for the model's own error, and for other inputs.
constexpr double kErrorGoal = 6e-3;
// Where rounding alone comes near the goal, the sums may add this share to it.
constexpr double kLeastAllowance = 1.2;
constexpr int kMostRounds = 6;

// How many elements a reduction adds up, if that is fixed.
std::optional<int64_t> terms_of_reduction(const Node& node) {
  if (node.is(op::AveragePool)) return product(node.get(attr::kKernelShape));
  const Value& x = *node.input(0);
  if (!x.has_shape() || node.is(op::Einsum)) return std::nullopt;
  const std::optional<Ints> axes = node.is(op::GlobalAveragePool) ? iota(2, x.rank()) : reduced_axes(node);
  return axes ? product(pick(x.shape(), *axes)).constant() : std::nullopt;
}

// Their terms often have one sign, so the sum soon outgrows them. In fp32 they cost only a Cast.
void keep_long_reductions(const Graph& graph, const RangeMeter& ranges, Reasons& reasons) {
  constexpr int64_t kMostTerms = 64;
  for_each_node(graph, [&](const Node& node) {
    if (!is_one_of(node,
                   {&op::ReduceSum, &op::ReduceMean, &op::ReduceL1, &op::ReduceL2, &op::ReduceSumSquare,
                    &op::ReduceLogSum, &op::ReduceLogSumExp, &op::AveragePool, &op::GlobalAveragePool, &op::Einsum}))
      return;
    const int64_t terms = terms_of_reduction(node).value_or(INT64_MAX);
    const Magnitudes* operand = ranges.of(*node.input(0));
    const double largest = operand != nullptr ? operand->largest : HUGE_VAL;
    const double term = is_one_of(node, {&op::ReduceL2, &op::ReduceSumSquare}) ? largest * largest
                        : node.is(op::ReduceLogSumExp)                         ? std::exp(largest)
                                                                               : largest;
    if (terms > kMostTerms || static_cast<double>(terms) * term > kLargestSafe)
      reasons.try_emplace(&node, "the device would add it up in fp16");
  });
}

// The sum of the squares, without the entries of attention masks.
double energy_of(const Tensor& floats) {
  const Bytes bytes = floats.bytes();
  double energy = 0;
  for (int64_t i = 0; i < floats.count(); ++i) {
    const double element = load_element<float>(bytes.data(), i);
    if (element > kMaskedBelow && std::isfinite(element)) energy += element * element;
  }
  return energy;
}

// Adds uniform noise with this root mean square, and keeps the 11 bits of an fp16 number.
Tensor disturbed(const Tensor& floats, double noise, uint32_t& random) {
  constexpr uint32_t kDroppedBits = 0x1FFF;
  const auto step = static_cast<float>(noise * std::sqrt(3.0) * 0x1p-31);
  const Bytes bytes = floats.bytes();
  std::vector<float> elements(floats.count());
  for (int64_t i = 0; i < floats.count(); ++i) {
    random = random * 1664525 + 1013904223;
    const float noisy = load_element<float>(bytes.data(), i) + step * static_cast<float>(static_cast<int32_t>(random));
    elements[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(noisy) + kDroppedBits / 2) & ~kDroppedBits);
  }
  return {DType::kF32, floats.shape(), Bytes::copy_of(elements.data(), floats.byte_size())};
}

// One run as on the device.
struct Simulation {
  // Of the output that is furthest off, relative to its size.
  double error = 0;
  // For each layer, the variance of its error relative to its result.
  std::unordered_map<const Node*, double> noise;
  std::unordered_map<const Value*, double> energy;
  std::vector<const Node*> overflowing;
};

enum class Sums : uint8_t { kExact, kInFp16 };

Simulation simulate(const Graph& graph, Executor& executor, const ExactRun& run, const Reasons& reasons, Sums sums) {
  Simulation simulation;
  uint32_t random = 1;
  const auto probe = [&](const Node& layer, const Node& node, const std::vector<Tensor>& operands,
                         std::vector<Tensor>& results) {
    if (results.empty() || results.front().dtype() != DType::kF32) return;
    Tensor& result = results.front();
    const double energy = simulation.energy[layer.output()] = energy_of(result);
    if (reasons.contains(&layer) || node.has(kReshapes)) return;
    auto loss = sums == Sums::kInFp16 ? sample_accumulation(node, operands) : std::nullopt;
    if (loss && (!std::isfinite(loss->error) || loss->overshoot * magnitudes_of(result).largest > kLargestSafe)) {
      simulation.overflowing.push_back(&layer);
      loss.reset();
    }
    if (loss && energy > 0)
      simulation.noise[&layer] += loss->error * loss->error * static_cast<double>(result.count()) / energy;
    result = disturbed(result, loss ? loss->error : 0, random);
  };
  std::vector<std::vector<Tensor>> outputs;
  try {
    outputs = RangeMeter(graph, executor).run(run.inputs, probe);
  } catch (const Error&) {
    return simulation;  // The noise has changed a size or an index. Verification judges such a model.
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].empty() || run.outputs[i].empty() || outputs[i].front().dtype() != DType::kF32) continue;
    const double error = compare(run.outputs[i].front(), outputs[i].front()).error();
    if (std::isfinite(error)) simulation.error = std::max(simulation.error, error);
  }
  return simulation;
}

// For each layer, roughly what it adds to the variance of the outputs' error, the largest first. A relative error
// passes through most operators as it is, and through a sum or a Concat by its operand's share of the result.
std::vector<std::pair<const Node*, double>> contributions(const Graph& graph, const Simulation& simulation) {
  std::vector<const Node*> nodes;
  for_each_node(graph, [&](const Node& node) { nodes.push_back(&node); });
  std::unordered_map<const Value*, double> gains;
  std::vector<std::pair<const Node*, double>> layers;
  std::ranges::reverse(nodes);
  for (const Node* next : nodes) {
    const Node& node = *next;
    double gain = 0;
    for (const Value* result : float_results(node)) gain += result->is_graph_output() ? 1 : gains[result];
    // Paths that part and meet again are counted several times.
    gain = std::min(gain, 1.0);
    if (simulation.noise.contains(&node)) layers.emplace_back(&node, gain * simulation.noise.at(&node));
    const auto total = simulation.energy.find(node.output());
    const bool dilutes =
        is_one_of(node, {&op::Add, &op::Sub, &op::Concat}) && total != simulation.energy.end() && total->second > 0;
    for (const Value* operand : float_operands(node)) {
      const auto part = simulation.energy.find(operand);
      const bool is_share =
          dilutes && part != simulation.energy.end() &&
          (node.is(op::Concat) || !provably_different(product(operand->shape()), product(node.output()->shape())));
      gains[operand] += is_share ? gain * part->second / total->second : gain;
    }
  }
  std::ranges::stable_sort(layers, std::greater(), &std::pair<const Node*, double>::second);
  return layers;
}

// Returns false if there is no layer left to widen.
bool widen_worst_layers(const Graph& graph, const Simulation& simulation, double share_to_remove, Reasons& reasons) {
  const auto layers = contributions(graph, simulation);
  double total = 0;
  for (const auto& [layer, variance] : layers) total += variance;
  double removed = 0;
  for (const auto& [layer, variance] : layers) {
    if (removed >= share_to_remove * total) break;
    reasons.try_emplace(layer, kLossySums);
    removed += variance;
  }
  return removed > 0;
}

void meet_goal_on(const ExactRun& run, const Graph& graph, Executor& executor, Reasons& reasons) {
  std::optional<double> rounding;
  for (int round = 0; round < kMostRounds; ++round) {
    const Simulation simulation = simulate(graph, executor, run, reasons, Sums::kInFp16);
    for (const Node* layer : simulation.overflowing) reasons.try_emplace(layer, "its partial sums would overflow");
    if (simulation.error <= kErrorGoal) return;
    if (!rounding) rounding = simulate(graph, executor, run, reasons, Sums::kExact).error;
    const double goal = std::max(kErrorGoal, kLeastAllowance * *rounding);
    if (simulation.error <= goal) return;
    const double variance = simulation.error * simulation.error;
    // A little more than the estimate, which saves a round.
    const double share = (variance - 0.9 * goal * goal) / (variance - *rounding * *rounding);
    if (!widen_worst_layers(graph, simulation, share, reasons)) return;
  }
}

}  // namespace

void keep_lossy_sums_in_fp32(const Graph& graph, Executor& executor, const RangeMeter& ranges,
                             const std::vector<ExactRun>& runs, Reasons& reasons) {
  keep_long_reductions(graph, ranges, reasons);
  for (const ExactRun& run : runs) meet_goal_on(run, graph, executor, reasons);
}

}  // namespace cleave
