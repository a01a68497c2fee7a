#include "targets/htp/qdq/activations.h"

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "targets/htp/qdq/roles.h"

namespace cleave::htp {
namespace {

// Other inputs reach further than the samples do. Each doubling costs one of the 16 bits.
constexpr double kHeadroom = 2;
// The largest probability depends exponentially on the scores.
constexpr double kSoftmaxHeadroom = 8;
// So few numbers may all have one sign by chance.
constexpr double kFewNumbers = 256;
// Numbers below this are the fill of an attention mask.
constexpr double kMaskFill = -1e8;
// A score that is this far below its row's largest has a probability of 2e-9.
constexpr double kNegligibleScore = 20;

bool is_measurable(const Value& value) {
  if (value.dtype() != DType::kF32 || value.is_omitted() || !value.type().container.empty()) return false;
  const auto shape = value.has_shape() ? to_ints(value.shape()) : std::nullopt;
  return shape && product(*shape) > 0;
}

Expr reduced_to_one(const OpDef& op, Expr x) { return reduce(op, reshape(x, {-1}), {0}, true); }

// The least element, the greatest, and a NaN if there is one, which the first two may pass over.
Exprs extremes_of(Expr x) {
  const Expr nans = where(apply(op::IsNaN, x), x, 0.0);
  return {reduced_to_one(op::ReduceMin, x), reduced_to_one(op::ReduceMax, x), reduced_to_one(op::ReduceSum, nans)};
}

// Rows that are wholly masked do not count: they stay uniform wherever they are clipped.
Expr least_row_maximum(Expr scores, int64_t axis) {
  const Expr maxima = reduce(op::ReduceMax, scores, {axis}, true);
  return reduced_to_one(op::ReduceMin, where(maxima > kMaskFill, maxima, 0.0));
}

// The provider forces these, whatever the file says.
std::optional<Encoding> fixed_encoding(const Node& node) {
  if (node.is(op::Sigmoid)) return Encoding{DType::kU16, 0x1p-16F, 0};
  if (node.is(op::Tanh)) return Encoding{DType::kU16, 0x1p-15F, 32768};
  return std::nullopt;
}

}  // namespace

Activations::Activations(const Model& model, const Laboratory& laboratory) {
  measure(model, laboratory);
  const size_t sample_count = laboratory.samples.count;
  for (const Value* input : model.graph().inputs()) encode(*input, sample_count);
  for (const Node& node : model.graph()) {
    for (const Value* input : node.inputs()) {
      if (input == nullptr || input->constant() == nullptr || !is_measurable(*input)) continue;
      if (ranges_.emplace(input, range_of(*input->constant())).second) encode(*input, sample_count);
    }
    for (const Value* output : node.outputs()) encode(*output, sample_count);
  }
}

const Encoding* Activations::encoding_of(const Value& value) const {
  const auto found = encodings_.find(&value);
  return found != encodings_.end() ? &found->second : nullptr;
}

Range Activations::range(const Value& value) const {
  const auto found = ranges_.find(&value);
  return found != ranges_.end() ? found->second : Range{-HUGE_VAL, HUGE_VAL};
}

void Activations::measure(const Model& model, const Laboratory& laboratory) {
  const Graph& graph = model.graph();
  Experiment experiment(model, laboratory.folder);
  std::vector<std::pair<const Node*, Values>> observed;
  for (const Node& node : graph) {
    Values results = node.outputs();
    std::erase_if(results, [](const Value* result) { return !is_measurable(*result); });
    if (results.empty() || node.has(kRandom)) continue;
    Node& copy = experiment.copy_of(node);
    experiment.observe(copy, [&](Builder& builder) {
      Exprs figures;
      for (const Value* result : results)
        std::ranges::copy(extremes_of({builder, copy.output(result->output_index())}), std::back_inserter(figures));
      if (node.is(op::Softmax)) figures.push_back(least_row_maximum({builder, copy.input(0)}, node.get(attr::kAxis)));
      return figures;
    });
    observed.emplace_back(&node, results);
  }
  const RuntimeSession session = experiment.open({.optimise = false, .threads = laboratory.threads});

  for (size_t index = 0; index < laboratory.samples.count; ++index) {
    laboratory.announce("measuring the ranges", index, laboratory.samples.count);
    const Sample sample = laboratory.samples.read(index);
    const Outputs outputs = run_sample(session, sample);
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const auto given = sample.feed.find(graph.input_ports()[i].name);
      if (given == sample.feed.end() || !is_measurable(*graph.inputs()[i])) continue;
      const Range range = range_of(given->second);
      for (const double end : {range.low, range.high}) ranges_[graph.inputs()[i]].include(end);
    }
    for (size_t i = 0; i < observed.size(); ++i) {
      const auto& [node, results] = observed[i];
      const std::vector<double> figures = outputs.at(graph.outputs().size() + i).at(0).to_doubles();
      for (size_t place = 0; place < 3 * results.size(); ++place) ranges_[results[place / 3]].include(figures[place]);
      if (!node->is(op::Softmax)) continue;
      double& least = least_maxima_[node->input(0)];
      least = std::min(least, figures.back());
    }
  }
}

Range Activations::range_with_headroom(const Value& value, size_t sample_count) const {
  const Range measured = range(value);
  if (value.constant() != nullptr) return measured;
  if (value.produced_by(op::Sin) != nullptr || value.produced_by(op::Cos) != nullptr) return {-1, 1};
  if (value.produced_by(op::HardSigmoid) != nullptr) return {0, 1};
  if (value.produced_by(op::Softmax) != nullptr) return {0, std::min(1.0, kSoftmaxHeadroom * measured.high)};

  Range wanted{kHeadroom * measured.low, kHeadroom * measured.high};
  const auto numbers = static_cast<double>(sample_count) * static_cast<double>(product(value.shape()).value());
  if (numbers < kFewNumbers) wanted = {-wanted.magnitude(), wanted.magnitude()};
  if (const std::optional<Bounds> bounds = value.producer() != nullptr ? bounds_of(*value.producer()) : std::nullopt) {
    wanted.low = std::max(wanted.low, std::min(bounds->low, 0.0));
    wanted.high = std::min(wanted.high, std::max(bounds->high, 0.0));
  }
  return wanted;
}

void Activations::encode(const Value& value, size_t sample_count) {
  if (!ranges_.contains(&value)) return;
  if (const Node* producer = value.producer()) {
    std::optional<Encoding> given = fixed_encoding(*producer);
    if (role_of(*producer) == Role::kMove && encodings_.contains(producer->input(0)))
      given = encodings_.at(producer->input(0));
    if (given) {
      encodings_.emplace(&value, *given);
      return;
    }
  }
  Range wanted = range_with_headroom(value, sample_count);
  // What its one reader would ignore anyway may as well be clipped.
  const Node* reader = value.constant() == nullptr ? sole_reader(&value) : nullptr;
  if (reader != nullptr && bounds_of(*reader)) wanted = range_with_headroom(*reader->output(), sample_count);
  if (reader != nullptr && least_maxima_.contains(&value)) {
    const double floor = kHeadroom * least_maxima_.at(&value) - wanted.high - kNegligibleScore;
    wanted.low = std::max(wanted.low, floor);
  }
  if (wanted.is_finite() && wanted.low > kMaskFill) encodings_.emplace(&value, unsigned_encoding(wanted));
}

}  // namespace cleave::htp
