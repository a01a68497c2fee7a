#include "verify/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>

#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {
namespace {

constexpr int64_t kFewestPerturbedWeights = 9;

bool jumps(const Node& node) {
  const bool reads_floats = node.input(0) != nullptr && is_float(node.input(0)->dtype());
  const bool truncates = (node.is(op::Cast) || node.is(op::CastLike)) && !is_float(node.output()->dtype());
  return reads_floats &&
         (node.has(kDiscontinuous) || truncates || (node.is(op::MaxPool) && !node.uses_only_first_output()));
}

bool draws_at_random(const Node& node) {
  bool draws = is_random(node);
  for (const Subgraph& subgraph : node.subgraphs()) {
    for_each_node(*subgraph.graph, [&](const Node& inner) { draws |= is_random(inner); });
  }
  return draws;
}

std::vector<bool> random_outputs(const Graph& graph) {
  std::unordered_set<const Value*> random;
  for (const Node& node : graph) {
    bool is_affected = draws_at_random(node);
    for_each_operand(node, [&](const Value& operand) { is_affected |= random.contains(&operand); });
    if (!is_affected) continue;
    for (const Value* output : node.outputs()) random.insert(output);
  }
  std::vector<bool> flags;
  for (const Value* output : graph.outputs()) flags.push_back(random.contains(output));
  return flags;
}

Tensor perturbed(const Tensor& tensor, double relative) {
  const auto fill = [relative](std::span<const Tensor> sources, std::span<std::byte> out) {
    std::vector<double> values = sources[0].to_doubles();
    if (!std::ranges::all_of(values, [](double value) { return value == std::round(value); })) {
      std::minstd_rand random(values.size());
      std::uniform_real_distribution<double> share(-1, 1);
      for (double& value : values) value *= 1 + relative * share(random);
    }
    const Bytes bytes = Tensor::of_doubles(sources[0].dtype(), sources[0].shape(), values).bytes();
    std::copy_n(bytes.data(), bytes.size(), out.data());
  };
  return Tensor::recipe(format("perturb {}", relative), tensor.dtype(), tensor.shape(), {tensor}, fill);
}

}  // namespace

double Numerics::tolerance() const {
  // About 1e-4 in float32: deep models and Winograd's transforms stay well below it, and a wrong rule far above.
  constexpr double kSingleTolerance = 1e-4;
  constexpr double kHalfSteps = 8;
  constexpr double kNarrowedTolerance = 1e-2;
  if (is_narrowed) return std::max(kNarrowedTolerance, kHalfSteps * epsilon);
  const double single = epsilon_of(DType::kF32);
  return epsilon > single ? kHalfSteps * epsilon : kSingleTolerance * epsilon / single;
}

Numerics numerics_of(const Graph& graph) {
  Numerics numerics{.is_random = random_outputs(graph)};
  for_each_node(graph, [&](const Node& node) {
    for (const Value* output : node.outputs()) {
      // What an unknown operator gives is most likely float32.
      const DType dtype = output->dtype() == DType::kUnknown ? DType::kF32 : output->dtype();
      numerics.epsilon = std::max(numerics.epsilon, epsilon_of(dtype));
    }
    if (numerics.discontinuity.empty() && jumps(node)) numerics.discontinuity = node.describe();
  });
  return numerics;
}

void perturb_weights(Model& model, double relative) {
  for (Value* weight : constants_of(model.graph())) {
    if (!is_float(weight->dtype()) || weight->constant()->count() < kFewestPerturbedWeights) continue;
    Graph::replace_uses(*weight, *model.constant(perturbed(*weight->constant(), relative)));
  }
}

Feed perturbed(const Feed& feed, double relative) {
  Feed result;
  for (const auto& [name, tensor] : feed)
    result.emplace(name, is_float(tensor.dtype()) ? perturbed(tensor, relative) : tensor);
  return result;
}

}  // namespace cleave
