#include "targets/cpu/quantising.h"

#include <algorithm>

#include "base/os/memory.h"
#include "operators/attention/attention.h"
#include "quantise/switchboard.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/embeddings.h"
#include "targets/cpu/families.h"
#include "targets/cpu/layer_plan.h"
#include "targets/cpu/tied_embeddings.h"

namespace cleave {
namespace {

// The multiply-adds that ranking may take, which are about ten seconds on two cores. A large model gets more, since it
// has at least kFewestGroups runs.
constexpr double kRankingBudget = 3e12;
constexpr double kFewestGroups = 24;
constexpr double kMostRankingSamples = 4;

Rules wide_rules() {
  const auto quantise_embedding = [](const Node& root, Patch& patch) {
    return is_embedding(root) ? patch.replace(root, add_quantised_embedding(patch, root, DType::kI16)) : no_match();
  };
  return concatenate({int16_rules(),
                      {narrow_tied_embedding_rule(nullptr),
                       {"narrow-embedding",
                        "with --precision int8 or int4, a table of embeddings that cannot have 8 bits has 16",
                        {&op::Gather},
                        quantise_embedding,
                        RuleKind::kQuantisation,
                        /*may_grow_file=*/true}}});
}

// The rule, for the plan's layers alone. It notes those that it rewrites.
Rule planned(Rule rule, bool is_wide_rule, const std::shared_ptr<LayerPlan>& plan) {
  rule.apply = [plan, is_wide_rule, apply = rule.apply](const Node& root, Patch& patch) {
    PlannedLayer* layer = plan->find(root);
    if (layer == nullptr) return no_match();
    if (is_wide_rule && layer->needs_floats) return decline("it stays in float32");
    Outcome outcome = apply(root, patch);
    if (outcome.kind == Outcome::kRewritten) {
      layer->report.bits = is_wide_rule ? 16 : (layer->narrow.add ? layer->narrow : layer->wide).bits;
      // Its address may serve another node.
      plan->by_node.erase(&root);
    }
    return outcome;
  };
  return rule;
}

// They give each layer its narrow form if it still has one, and otherwise its wide one.
Rules rules_for(const std::shared_ptr<LayerPlan>& plan) {
  const auto quantise = [plan](const Node& root, Patch& patch) {
    const PlannedLayer& layer = *plan->find(root);
    const Experiment::Form& add = layer.narrow.add ? layer.narrow.add : layer.wide.add;
    return add ? patch.replace(root, add(patch, root)) : decline("{}", layer.report.reason);
  };
  const Rule narrow{"quantise-layer",
                    "with --precision int8 or int4, a layer or a table of embeddings has 8 or 4 bits",
                    {&op::Linear, &op::Convolution, &op::PackedAttention, &op::Gather},
                    quantise,
                    RuleKind::kQuantisation,
                    /*may_grow_file=*/true};
  Rules rules{planned(narrow, /*is_wide_rule=*/false, plan)};
  for (const Rule& rule : wide_rules()) rules.push_back(planned(rule, /*is_wide_rule=*/true, plan));
  return rules;
}

// Takes the narrow form from the layers that the error does not allow it.
class Chooser {
 public:
  Chooser(const Model& model, int bits, const PipelineOptions& options, LayerPlan& plan)
      : model_(model), bits_(bits), options_(options), laboratory_(*options.laboratory), plan_(plan) {}

  Quantisation run() {
    const std::optional<Calibration> calibration = plan_layers(model_, bits_, options_, plan_);
    for (PlannedLayer& layer : plan_.layers) {
      if (layer.narrow.add && layer.head == nullptr) candidates_.push_back(&layer);
    }
    Quantisation result{.max_error = options_.max_error,
                        .bits = bits_,
                        .is_divergence = std::ranges::count(laboratory_.measures, Measure::kDivergence) > 0};
    if (calibration) {
      measure_and_choose(*calibration, result);
    } else if (!candidates_.empty()) {
      widen(*candidates_.back(), "it is the last layer, and no --data shows what fewer bits would cost");
    }
    for (PlannedLayer& layer : plan_.layers) {
      if (layer.head != nullptr && !layer.head->narrow.add) widen(layer, "it shares the weights of a wider layer");
      if (layer.narrow.add && layer.narrow.bits > bits_) layer.report.reason = "it has no narrower form";
    }
    return result;
  }

 private:
  static void widen(PlannedLayer& layer, std::string_view reason) {
    layer.narrow = {};
    layer.report.reason = reason;
  }

  void measure_and_choose(const Calibration& calibration, Quantisation& result) const {
    const Selection selection = select(calibration, result.is_divergence);
    if (selection.error > options_.aimed_error) {
      throw MismatchError(
          format("even with no layer at {} bits the error on the samples is {:.1e}, so nothing was written\n"
                 "  Raise --max-error from {:g}, exempt layers with --keep-fp32, or end the graph before a step that "
                 "jumps, such as a suppression, with --output.",
                 bits_, selection.error, options_.max_error));
    }
    for (size_t i = 0; i < candidates_.size(); ++i) {
      PlannedLayer& layer = *candidates_[i];
      if (!selection.sensitivities.empty()) layer.report.sensitivity = selection.sensitivities[i];
      if (selection.choice[i]) continue;
      const bool is_missed = layer.report.sensitivity == 0 && &layer.node->graph() != &model_.graph();
      widen(layer, is_missed ? "the samples do not reach it" : "it costs the most error for its time");
    }
    result.error = selection.error;
    result.held_out_samples = std::ssize(MeasuredSamples(laboratory_.samples.count).held_out);
    result.calibrating_samples = static_cast<int64_t>(laboratory_.samples.count) - result.held_out_samples;
    result.trade_off = selection.trade_off;
  }

  // Neighbours in one graph share a group where there are more layers than runs. A layer that saves as much as
  // several groups, such as a language model's head, stays alone.
  std::vector<size_t> group_starts(size_t runs, double total_gain) const {
    std::vector<size_t> starts = evenly_spread(candidates_.size(), runs);
    const auto is_large = [&](size_t i) { return candidates_[i]->gain * static_cast<double>(runs) > 4 * total_gain; };
    for (size_t i = 1; i < candidates_.size(); ++i) {
      if (&candidates_[i]->node->graph() != &candidates_[i - 1]->node->graph() || is_large(i) || is_large(i - 1))
        starts.push_back(i);
    }
    std::ranges::sort(starts);
    starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
    return starts;
  }

  void widen_all(Experiment& experiment) const {
    const auto copies = std::make_shared<LayerPlan>();
    for (const PlannedLayer& layer : plan_.layers) {
      const Node* copy = &experiment.copy_of(*layer.node);
      copies->by_node[copy] = &copies->layers.emplace_back(
          PlannedLayer{.node = copy, .wide = layer.wide, .needs_floats = layer.needs_floats});
    }
    Rewriter(experiment.model(), {.disabled = options_.rewrite.disabled})
        .run(rules_for(copies), Legality::kDecomposable);
  }

  Selection select(const Calibration& calibration, bool is_divergence) const {
    SelectionProblem problem{.max_error = options_.aimed_error, .power = is_divergence ? 1.0 : 2.0};
    double total_gain = 0;
    for (const PlannedLayer* layer : candidates_) {
      total_gain += problem.gains.emplace_back(layer->gain);
      problem.may_miss_layers |= &layer->node->graph() != &model_.graph();
    }
    std::vector<Switchboard::Layer> switched;
    for (const PlannedLayer& layer : plan_.layers) {
      const size_t index =
          std::ranges::find(candidates_, layer.head != nullptr ? layer.head : &layer) - candidates_.begin();
      if (layer.narrow.add) switched.push_back({layer.node, layer.narrow.add, index});
    }
    Switchboard switchboard(model_, switched, std::bind_front(&Chooser::widen_all, this), calibration, laboratory_);

    const double runs = std::clamp(kRankingBudget / std::max(plan_.multiply_adds, 1.0), kFewestGroups, 1e6);
    problem.group_starts = group_starts(static_cast<size_t>(runs), total_gain);
    const double samples =
        std::clamp(runs / static_cast<double>(problem.group_starts.size() + 1), 1.0, kMostRankingSamples);
    problem.error_of = [&](const Choice& choice) { return switchboard.error_of(choice); };
    problem.sensitivity_of = [&](const Choice& choice) {
      return switchboard.sensitivity_of(choice, static_cast<size_t>(samples));
    };
    return select_layers(problem);
  }

  const Model& model_;
  int bits_;
  const PipelineOptions& options_;
  const Laboratory& laboratory_;
  LayerPlan& plan_;
  // The layers among which the error decides.
  std::vector<PlannedLayer*> candidates_;
};

}  // namespace

Steps quantising_steps(const StageContext& context, int bits) {
  const auto plan = std::make_shared<LayerPlan>();
  const auto make_plan = [plan, bits, &context](Model& model) {
    context.result.quantisation = Chooser(model, bits, context.options, *plan).run();
    os::release_free_memory();
  };
  const auto report = [plan, &context](Model& /*model*/) {
    for (const PlannedLayer& layer : plan->layers) context.result.quantisation.layers.push_back(layer.report);
  };
  return {{.action = make_plan}, {rules_for(plan), Legality::kDecomposable}, {.action = report}};
}

}  // namespace cleave
