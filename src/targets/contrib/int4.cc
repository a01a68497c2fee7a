// `--precision int4`: which linear layers get 4 bits, and which need 8.
#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/os/memory.h"
#include "ops/expr/tensors.h"
#include "quantise/spill.h"
#include "quantise/switchboard.h"
#include "targets/contrib/rounding.h"
#include "targets/contrib/stages.h"
#include "targets/onnx/lowering.h"
#include "tensor/recipes.h"

namespace cleave::contrib {
namespace {

// Below this in either direction, the scales and the unpacking cost more than the codes save.
constexpr int64_t kLeastSide = 32;
// The choice is measured in float32, and fp16 adds an error of its own.
constexpr double kShareForTheWeights = 0.96;
constexpr size_t kMostRankingRuns = 24;

// One matrix of weights. The layers that read it get the same form.
struct RoundedMatrix {
  const BlockedWeights& chosen() const { return reason.empty() ? narrow : wide; }

  std::vector<const Node*> layers;
  BlockedWeights narrow;
  BlockedWeights wide;
  // Why it has the wide form; empty if it has the narrow one.
  std::string reason;
  double sensitivity = 0;
};

struct WeightPlan {
  std::deque<RoundedMatrix> matrices;
  // The layers that are yet to be rewritten.
  std::unordered_map<const Node*, const RoundedMatrix*> pending;
  // For each layer of the model, its place in the report.
  std::unordered_map<const Node*, size_t> places;
};

// Null unless the node is a linear layer with constant weights.
const Tensor* constant_weights_of(const Node& node) {
  const std::optional<LinearLayer> layer = as_linear_layer(node);
  return layer ? layer->weights->constant() : nullptr;
}

Value* add_rounded_layer(const BlockedWeights& weights, Builder& builder, const Node& node) {
  const LinearLayer layer = as_linear_layer(node).value();
  return add_layer_bias(builder, layer, add_blocked_product(builder, layer, weights));
}

class WeightChooser {
 public:
  WeightChooser(const Model& model, const StageContext& context, const Limits& limits, WeightPlan& plan)
      : model_(model),
        options_(context.options),
        laboratory_(*options_.laboratory),
        result_(context.result.quantisation),
        limits_(limits),
        plan_(plan),
        plain_(model, laboratory_.folder) {}

  void run() {
    result_ = {.max_error = options_.max_error,
               .bits = 4,
               .is_divergence = std::ranges::count(laboratory_.measures, Measure::kDivergence) > 0};
    const std::vector<std::vector<const Node*>> groups = layers_by_weights();
    const std::optional<Calibration> calibration = calibrate(groups);
    const MatrixProducts products(model_, laboratory_.threads);
    for (size_t i = 0; i < groups.size(); ++i) {
      laboratory_.announce("rounding the weights", i, groups.size());
      try {
        plan_.matrices.push_back(round(groups[i], calibration, products));
      } catch (const Decline& decline) {
        for (const Node* layer : groups[i]) report_of(*layer).reason = decline.what();
      }
    }
    if (calibration) {
      choose(*calibration);
    } else if (!plan_.matrices.empty()) {
      plan_.matrices.back().reason = "it is the last layer, and no --data shows what fewer bits would cost";
    }
    for (const RoundedMatrix& matrix : plan_.matrices) {
      for (const Node* layer : matrix.layers) plan_.pending[layer] = &matrix;
    }
  }

 private:
  LayerPrecision& report_of(const Node& layer) { return result_.layers.at(plan_.places.at(&layer)); }

  // Also lists every layer in the report.
  std::vector<std::vector<const Node*>> layers_by_weights() {
    std::vector<std::vector<const Node*>> groups;
    std::map<std::pair<const Tensor*, bool>, size_t> group_of;
    for_each_node(model_.graph(), [&](const Node& node) {
      const Tensor* weights = constant_weights_of(node);
      if (weights == nullptr) return;
      plan_.places[&node] = result_.layers.size();
      LayerPrecision& report = result_.layers.emplace_back(LayerPrecision{.node = node.describe(), .bits = 16});
      if (options_.keeps_fp32 && options_.keeps_fp32(node)) {
        report.bits = 32;
        report.reason = "it was asked for";
      } else if (weights->dtype() != DType::kF32) {
        report.bits = bit_width(weights->dtype());
        report.reason = "its weights are not float32";
      } else if (std::ranges::min(weights->shape()) < kLeastSide) {
        report.reason = "it is too small to gain";
      } else {
        const auto [entry, is_new] =
            group_of.try_emplace({weights, as_linear_layer(node)->is_transposed}, groups.size());
        (is_new ? groups.emplace_back() : groups[entry->second]).push_back(&node);
      }
    });
    return groups;
  }

  // Measurements run on a copy in which every operator can be written. Its linear layers are as they were.
  std::optional<Calibration> calibrate(const std::vector<std::vector<const Node*>>& groups) {
    if (laboratory_.samples.count == 0) return std::nullopt;
    Rewriter rewriter(plain_.model(), {});
    decompose_unwritable_nodes(rewriter);
    std::vector<const Node*> layers;
    for (const std::vector<const Node*>& group : groups) {
      for (const Node* layer : group) {
        if (&layer->graph() == &model_.graph()) layers.push_back(&plain_.copy_of(*layer));
      }
    }
    const auto rows_of = [](Builder& builder, const Node& node) -> Value* {
      const LinearLayer layer = as_linear_layer(node).value();
      return reshape({builder, layer.x}, {-1, layer.weights->dim(layer.is_transposed ? 1 : 0).value()});
    };
    return Calibration(plain_.model(), layers, rows_of, /*keeps_rows=*/true, laboratory_);
  }

  RoundedMatrix round(const std::vector<const Node*>& layers, const std::optional<Calibration>& calibration,
                      const MatrixProducts& products) const {
    const LinearLayer first = as_linear_layer(*layers.front()).value();
    const Tensor& stored = *first.weights->constant();
    if (!is_finite(stored)) throw_decline("a weight is infinite or NaN");
    std::vector<Tensor> rows;
    for (const Node* layer : layers) {
      const LayerProfile* profile = calibration ? calibration->profile_of(plain_.copy_of(*layer)) : nullptr;
      if (profile != nullptr) rows.insert(rows.end(), profile->rows.begin(), profile->rows.end());
    }
    const Tensor weights = first.is_transposed ? transposed(stored, {1, 0}) : stored;
    RoundedMatrix matrix{layers, round_to_blocks(weights, 4, rows, products),
                         round_to_blocks(weights, 8, {}, products)};
    for (BlockedWeights* form : {&matrix.narrow, &matrix.wide}) {
      Patch trial(*layers.front());
      within(limits_, add_blocked_product(trial, first, *form));
      if (!form->codes.is_small()) spill(std::array{&form->codes, &form->scales}, laboratory_.folder);
    }
    return matrix;
  }

  Selection select(const Calibration& calibration) {
    SelectionProblem problem{.max_error = options_.aimed_error * kShareForTheWeights,
                             .power = result_.is_divergence ? 1.0 : 2.0};
    std::vector<Switchboard::Layer> switched;
    for (const RoundedMatrix& matrix : plan_.matrices) {
      for (const Node* layer : matrix.layers) {
        switched.push_back(
            {&plain_.copy_of(*layer), std::bind_front(add_rounded_layer, matrix.narrow), problem.gains.size()});
        problem.may_miss_layers |= &layer->graph() != &model_.graph();
      }
      problem.gains.push_back(static_cast<double>(matrix.narrow.codes.count()));
    }
    Switchboard switchboard(plain_.model(), switched, std::bind_front(&WeightChooser::widen, this), calibration,
                            laboratory_);
    // The last layer, such as a language model's head, is often the largest and the most sensitive.
    problem.group_starts = evenly_spread(problem.gains.size() - 1, kMostRankingRuns - 1);
    problem.group_starts.push_back(problem.gains.size() - 1);
    problem.error_of = [&](const Choice& choice) { return switchboard.error_of(choice); };
    problem.sensitivity_of = [&](const Choice& choice) { return switchboard.sensitivity_of(choice, 1); };
    return select_layers(problem);
  }

  void widen(Experiment& experiment) const {
    for (const RoundedMatrix& matrix : plan_.matrices) {
      for (const Node* layer : matrix.layers) {
        Node& copy = experiment.copy_of(plain_.copy_of(*layer));
        GraphBuilder builder(copy);
        Graph::replace_uses(*copy.output(), *add_rounded_layer(matrix.wide, builder, copy));
      }
    }
  }

  void choose(const Calibration& calibration) {
    result_.held_out_samples = std::ssize(MeasuredSamples(laboratory_.samples.count).held_out);
    result_.calibrating_samples = static_cast<int64_t>(laboratory_.samples.count) - result_.held_out_samples;
    if (plan_.matrices.empty()) return;
    const Selection selection = select(calibration);
    if (selection.error > options_.aimed_error * kShareForTheWeights) {
      throw MismatchError(
          format("even with 8 bits in every layer the error on the samples is {:.1e}, so nothing was written\n"
                 "  Raise --max-error from {:g}, or exempt layers with --keep-fp32.",
                 selection.error, options_.max_error));
    }
    for (size_t i = 0; i < plan_.matrices.size(); ++i) {
      RoundedMatrix& matrix = plan_.matrices[i];
      if (!selection.sensitivities.empty()) matrix.sensitivity = selection.sensitivities[i];
      if (selection.choice[i]) continue;
      matrix.reason = matrix.sensitivity == 0 ? "the samples do not reach it" : "it costs the most error for its size";
    }
    result_.error = selection.error;
    result_.trade_off = selection.trade_off;
  }

  const Model& model_;
  const PipelineOptions& options_;
  const Laboratory& laboratory_;
  Quantisation& result_;
  const Limits& limits_;
  WeightPlan& plan_;
  Experiment plain_;
};

}  // namespace

Steps int4_steps(const StageContext& context, const Limits& limits) {
  const auto plan = std::make_shared<WeightPlan>();
  const auto make_plan = [plan, limits, &context](Model& model) {
    WeightChooser(model, context, limits, *plan).run();
    os::release_free_memory();
    if (plan->matrices.empty())
      context.result.warnings.emplace_back("--precision int4 narrowed no layer: it applies to float32 linear layers");
  };
  const auto quantise = [plan, &context](const Node& root, Patch& patch) {
    // It is taken out, since its address may serve another node.
    const auto entry = plan->pending.extract(&root);
    if (entry.empty()) return no_match();
    const RoundedMatrix& matrix = *entry.mapped();
    LayerPrecision& report = context.result.quantisation.layers.at(plan->places.at(&root));
    report = {report.node, static_cast<int>(matrix.chosen().layout.bits), matrix.reason, matrix.sensitivity};
    return patch.replace(root, add_rounded_layer(matrix.chosen(), patch, root));
  };
  const Rule rule{
      "quantise-weights",       "with --precision int4 for a GPU, a linear layer is a MatMulNBits of 4 or 8 bits",
      {&op::MatMul, &op::Gemm}, quantise,
      RuleKind::kQuantisation,
      /*may_grow_file=*/true};
  return {{.action = make_plan}, {{rule}}};
}

}  // namespace cleave::contrib
