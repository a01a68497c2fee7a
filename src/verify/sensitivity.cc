#include "verify/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_map>

#include "analysis/operands.h"
#include "operators/cached_attention/cached_attention.h"
#include "operators/rounded_convolution/rounded_convolution.h"
#include "operators/tied_lookup/tied_lookup.h"
#include "ops/group_query_attention.h"
#include "ops/queries.h"

namespace cleave {
namespace {

constexpr int64_t kFewestPerturbedWeights = 9;

bool jumps(const Node& node) {
  if (node.is(gqa::op())) return false;
  const bool reads_floats = node.input(0) != nullptr && (is_float(node.input(0)->dtype()) || node.has(kOpaque));
  const bool truncates = (node.is(op::Cast) || node.is(op::CastLike)) && !is_float(node.output()->dtype());
  // An unknown operator may quantise its input, as MatMulNBits does.
  return reads_floats && (node.has(kDiscontinuous) || node.has(kOpaque) || truncates ||
                          (node.is(op::MaxPool) && !node.uses_only_first_output()));
}

// What an unknown operator gives is most likely float32.
double epsilon_in(const Value& value) {
  return epsilon_of(value.dtype() == DType::kUnknown ? DType::kF32 : value.dtype());
}

// As a tied table of embeddings does with --precision fast. Once its body is spelled out, a Gather reads them.
bool reads_int16_weights(const Node& node) {
  if (node.is(op::TiedLookup)) return node.input(abi::tied_lookup::kShorts) != nullptr;
  return node.is(op::Gather) && node.input(0)->dtype() == DType::kI16 && node.input(0)->constant() != nullptr;
}

bool widens_half_weights(const Node& node) {
  return node.is(op::Cast) && node.input(0)->dtype() == DType::kF16 && node.input(0)->constant() != nullptr;
}

Numerics own_numerics(const Node& node) {
  Numerics numerics{.discontinuity = jumps(node) ? &node : nullptr,
                    .is_random = is_random(node),
                    .has_int16 = multiplies_integers(node) || reads_int16_weights(node),
                    .has_half_weights = widens_half_weights(node)};
  for (const Value* output : node.outputs()) {
    if (!output->is_omitted()) numerics.epsilon = std::max(numerics.epsilon, epsilon_in(*output));
  }
  if (node.is(op::TopK) && node.output()->has_shape()) {
    numerics.ranked_sizes.push_back(node.output()->dim(node.get(attr::kAxis)));
  } else if (node.is(op::TopK) || node.is(op::NonMaxSuppression)) {
    numerics.ranked_sizes.push_back(Dim::unknown());
  }
  return numerics;
}

// The axes whose sizes are those of a ranking, or are as unknown as one's. With no rank known, a batch may come first.
Ints row_axes_of(const Value& output, const std::vector<Dim>& ranked_sizes) {
  if (ranked_sizes.empty()) return {};
  if (!output.has_shape()) return {0, 1};
  Ints axes;
  for (int64_t axis = 0; axis < output.rank(); ++axis) {
    const Dim size = output.dim(axis);
    if (size.has_unknown_since(0) || std::ranges::count(ranked_sizes, size) > 0) axes.push_back(axis);
  }
  return axes;
}

class Ancestry {
 public:
  explicit Ancestry(const Graph& graph) {
    for_each_node(graph, [&](const Node& node) { visit(node); });
  }

  Numerics of(const Value* value) const { return known_.contains(value) ? known_.at(value) : Numerics{}; }

 private:
  void visit(const Node& node) {
    if (node.is(op::If)) return visit_if(node);
    Numerics numerics = own_numerics(node);
    for_each_operand(node, [&](const Value& operand) { numerics.include(of(&operand)); });
    // A size is exact, whatever the elements are.
    if (node.is(op::Shape) || node.is(op::Size)) {
      numerics.epsilon = std::min(numerics.epsilon, epsilon_of(DType::kF32));
      numerics.has_int16 = false;
    }
    for (const Value* output : node.outputs()) known_[output] = numerics;
  }

  void visit_if(const Node& node) {
    for (size_t i = 0; i < node.output_count(); ++i) {
      Numerics numerics = of(node.input(0));
      for (const Subgraph& branch : node.subgraphs()) numerics.include(of(branch.graph->outputs()[i]));
      known_[node.output(i)] = numerics;
    }
  }

  std::unordered_map<const Value*, Numerics> known_;
};

// Such a scale is all that can move between two of a quantised model's roundings.
bool scales_weights(const Use& use) {
  constexpr size_t kScalesOfQLinearOperators = 4;
  const Node& node = *use.user;
  if (node.is(op::DequantizeLinear)) return node.input(0)->constant() != nullptr;
  return node.op().name.starts_with("QLinear") && use.index == kScalesOfQLinearOperators;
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

bool multiplies_integers(const Node& node) {
  if (writes_rounded_pixels(node) || node.is(op::AttentionInt8)) return true;
  if (is_one_of(node, {&op::PackedAttention, &op::CachedAttention, &op::CachedAttentionFp16}))
    return node.get(abi::attention::kInt16);
  return node.has(kHasEpilogue) && node.has(kComputeBound) && is_integer(node.input(abi::kWeights.values)->dtype());
}

void Numerics::include(const Numerics& other) {
  epsilon = std::max(epsilon, other.epsilon);
  if (discontinuity == nullptr) discontinuity = other.discontinuity;
  is_random |= other.is_random;
  has_int16 |= other.has_int16;
  has_half_weights |= other.has_half_weights;
  is_narrowed |= other.is_narrowed;
  // A few are enough, and a model may have thousands.
  constexpr size_t kMostRankings = 8;
  for (const Dim size : other.ranked_sizes) {
    if (ranked_sizes.size() < kMostRankings && std::ranges::count(ranked_sizes, size) == 0)
      ranked_sizes.push_back(size);
  }
}

double Numerics::tolerance() const {
  // About 1e-4 in float32: deep models and Winograd's transforms stay well below it, and a wrong rule far above.
  constexpr double kSingleTolerance = 1e-4;
  constexpr double kHalfSteps = 8;
  constexpr double kNarrowedTolerance = 1e-2;
  if (is_narrowed) return std::max(kNarrowedTolerance, kHalfSteps * epsilon);
  const double single = epsilon_of(DType::kF32);
  return epsilon > single ? kHalfSteps * epsilon : kSingleTolerance * epsilon / single;
}

OutputNumerics numerics_of(const Graph& graph) {
  const Ancestry ancestry(graph);
  OutputNumerics outputs;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Value& output = *graph.outputs()[i];
    Numerics numerics = ancestry.of(&output);
    numerics.epsilon = std::max(numerics.epsilon, epsilon_in(output));
    numerics.row_axes = row_axes_of(output, numerics.ranked_sizes);
    const Node* attention = output.produced_by(gqa::op());
    numerics.has_spare_rows =
        attention != nullptr && output.output_index() > 0 && attention->get_or(gqa::kSlidingWindowCache, false);
    outputs.emplace(graph.output_ports()[i].name, std::move(numerics));
  }
  return outputs;
}

void perturb_weights(Model& model, double relative) {
  for (Value* weight : constants_of(model.graph())) {
    const bool is_short = weight->constant()->count() < kFewestPerturbedWeights;
    if (!is_float(weight->dtype()) || (is_short && !std::ranges::all_of(weight->uses(), scales_weights))) continue;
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
