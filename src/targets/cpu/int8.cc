#include "targets/cpu/int8.h"

#include <algorithm>
#include <unordered_set>

#include "base/os/memory.h"
#include "quantise/switchboard.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/embeddings.h"
#include "targets/cpu/families.h"
#include "targets/cpu/int8_gain.h"
#include "targets/cpu/int8_layers.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// The multiply-adds that ranking may take, which are about ten seconds on two cores. A large model gets more, since it
// has at least kFewestGroups runs.
constexpr double kRankingBudget = 3e12;
constexpr double kFewestGroups = 24;
constexpr double kMostRankingSamples = 4;
// A layer in a subgraph is not calibrated, so its rows are not counted either.
constexpr double kAssumedRows = 64;
// The finished file may round a few numbers otherwise than the switchboard does.
constexpr double kShareOfTheLimit = 0.99;

struct Layer {
  const Node* node;
  // Null unless it gets 8 bits.
  Experiment::Form narrow;
  // Whether it stays in float32 rather than 16 bits, if it does not.
  bool needs_floats = false;
  double gain = 0;
  LayerPrecision report;
};

// In the graph's order.
class Plan {
 public:
  // Null for a node that is no layer.
  Layer* find(const Node& node) { return places_.contains(&node) ? &layers[places_.at(&node)] : nullptr; }

  Layer& add(const Node& node) {
    places_.emplace(&node, layers.size());
    return layers.emplace_back(Layer{.node = &node, .report = {.node = node.describe()}});
  }

  // Its address may serve another node.
  void forget(const Node& node) { places_.erase(&node); }

  std::vector<Layer> layers;

 private:
  std::unordered_map<const Node*, size_t> places_;
};

Rules wide_rules() {
  const auto quantise_embedding = [](const Node& root, Patch& patch) {
    return is_embedding(root) ? patch.replace(root, add_quantised_embedding(patch, root, DType::kI16)) : no_match();
  };
  return concatenate({int16_rules(),
                      {{"narrow-embedding",
                        "with --precision int8, a table of embeddings that cannot have 8 bits has 16",
                        {&op::Gather},
                        quantise_embedding,
                        RuleKind::kQuantisation,
                        /*may_grow_file=*/true}}});
}

class Planner {
 public:
  Planner(const Model& model, const PipelineOptions& options, Plan& plan)
      : model_(model), options_(options), laboratory_(*options.laboratory), plan_(plan) {}

  Quantisation run() {
    list_layers();
    const Calibration calibration = calibrate();
    for (Layer& layer : plan_.layers) {
      if (layer.report.reason.empty()) prepare(layer, calibration.profile_of(*layer.node));
    }
    const Selection selection = select(calibration);
    if (selection.error > options_.max_error * kShareOfTheLimit) {
      throw MismatchError(
          format("even with no layer at 8 bits the error on the samples is {:.1e}, so nothing was written\n"
                 "  Raise --max-error from {:g}, exempt layers with --keep-fp32, or end the graph before a step that "
                 "jumps, such as a suppression, with --output.",
                 selection.error, options_.max_error));
    }
    carry_out(selection);
    const auto held_out = std::ssize(MeasuredSamples(laboratory_.samples.count).held_out);
    return {.max_error = options_.max_error,
            .error = selection.error,
            .calibrating_samples = static_cast<int64_t>(laboratory_.samples.count) - held_out,
            .held_out_samples = held_out,
            .trade_off = selection.trade_off};
  }

 private:
  void list_layers() {
    const FullPrecision raw = find_raw_feature_layers(model_.graph());
    const FullPrecision decide_sizes = find_size_deciding_nodes(model_.graph());
    for_each_node(model_.graph(), [&](const Node& node) {
      if (!node.has(kComputeBound) && !is_embedding(node)) return;
      Layer& layer = plan_.add(node);
      const bool is_kept = options_.keeps_fp32 && options_.keeps_fp32(node);
      // Centring lets 8 bits serve raw features, but 16 bits have no centre.
      layer.needs_floats = is_kept || decide_sizes.contains(&node) || raw.contains(&node);
      if (is_kept) {
        layer.report.reason = "it was asked for";
      } else if (decide_sizes.contains(&node)) {
        layer.report.reason = decide_sizes.at(&node);
      } else if (!is_embedding(node)) {
        layer.report.reason = why_no_int8(node);
      }
    });
  }

  Calibration calibrate() const {
    std::vector<const Node*> calibrated;
    for (const Layer& layer : plan_.layers) {
      const Node& node = *layer.node;
      if (layer.report.reason.empty() && !node.is(op::Gather) && &node.graph() == &model_.graph())
        calibrated.push_back(&node);
    }
    return {model_, calibrated, add_operand_of, laboratory_};
  }

  void prepare(Layer& layer, const LayerProfile* measured) {
    const Node& node = *layer.node;
    laboratory_.announce("rotating the weights", &layer - plan_.layers.data(), plan_.layers.size());
    LayerProfile profile = measured != nullptr ? *measured : LayerProfile{};
    try {
      if (node.is(op::Gather)) {
        if (!is_finite(*node.input(0)->constant())) throw_decline("an entry is infinite or NaN");
        layer.narrow = [](Builder& builder, const Node& gather) {
          return add_quantised_embedding(builder, gather, DType::kI8);
        };
        layer.gain = int8_gain(node, 0);
      } else {
        if (measured == nullptr) profile.output_elements = kAssumedRows * static_cast<double>(node.get(abi::kChannels));
        if (profile.output_elements == 0) throw_decline("the samples do not reach it");
        work_ += multiply_adds_of(node, profile.output_elements);
        layer.gain = int8_gain(node, profile.output_elements);
        if (layer.gain <= 0) throw_decline("it is faster in 16 bits at the samples' sizes");
        layer.narrow = int8_form(node, profile.input);
      }
      candidates_.push_back(&layer);
    } catch (const Decline& decline) {
      layer.report.reason = decline.what();
    }
  }

  // Neighbours in one graph share a group where there are more layers than runs.
  std::vector<size_t> group_starts(size_t runs) const {
    std::vector<size_t> starts = evenly_spread(candidates_.size(), runs);
    for (size_t i = 1; i < candidates_.size(); ++i) {
      if (&candidates_[i]->node->graph() != &candidates_[i - 1]->node->graph()) starts.push_back(i);
    }
    std::ranges::sort(starts);
    starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
    return starts;
  }

  void widen(Experiment& experiment) const {
    std::unordered_set<const Node*> exempt;
    for (const Layer& layer : plan_.layers) {
      if (layer.needs_floats) exempt.insert(&experiment.copy_of(*layer.node));
    }
    Rewriter(experiment.model(), {.disabled = options_.rewrite.disabled,
                                  .is_kept = [&](const Node& node) { return exempt.contains(&node); }})
        .run(wide_rules(), Legality::kDecomposable);
  }

  Selection select(const Calibration& calibration) const {
    std::vector<Switchboard::Layer> switched;
    SelectionProblem problem{.max_error = options_.max_error * kShareOfTheLimit};
    for (const Layer* layer : candidates_) {
      switched.push_back({layer->node, layer->narrow});
      problem.gains.push_back(layer->gain);
      problem.may_miss_layers |= &layer->node->graph() != &model_.graph();
    }
    Switchboard switchboard(model_, switched, std::bind_front(&Planner::widen, this), calibration, laboratory_);

    const double runs = std::clamp(kRankingBudget / std::max(work_, 1.0), kFewestGroups, 1e6);
    problem.group_starts = group_starts(static_cast<size_t>(runs));
    const double samples =
        std::clamp(runs / static_cast<double>(problem.group_starts.size() + 1), 1.0, kMostRankingSamples);
    problem.error_of = [&](const Choice& choice) { return switchboard.error_of(choice); };
    problem.sensitivity_of = [&](const Choice& choice) {
      return switchboard.sensitivity_of(choice, static_cast<size_t>(samples));
    };
    return select_layers(problem);
  }

  void carry_out(const Selection& selection) const {
    for (size_t i = 0; i < candidates_.size(); ++i) {
      Layer& layer = *candidates_[i];
      if (!selection.sensitivities.empty()) layer.report.sensitivity = selection.sensitivities[i];
      if (selection.choice[i]) continue;
      layer.narrow = nullptr;
      const bool is_missed = layer.report.sensitivity == 0 && &layer.node->graph() != &model_.graph();
      layer.report.reason = is_missed ? "the samples do not reach it" : "it costs the most error for its time";
    }
  }

  const Model& model_;
  const PipelineOptions& options_;
  const Laboratory& laboratory_;
  Plan& plan_;
  // The layers among which the error decides.
  std::vector<Layer*> candidates_;
  // The multiply-adds of one run.
  double work_ = 0;
};

// The rule, for the plan's layers alone. It notes those that it rewrites.
Rule planned(Rule rule, int bits, const std::shared_ptr<Plan>& plan) {
  rule.apply = [plan, bits, apply = rule.apply](const Node& root, Patch& patch) {
    Layer* layer = plan->find(root);
    if (layer == nullptr) return no_match();
    if (bits == 16 && layer->needs_floats) return decline("it stays in float32");
    Outcome outcome = apply(root, patch);
    if (outcome.kind == Outcome::kRewritten) {
      layer->report.bits = bits;
      plan->forget(root);
    }
    return outcome;
  };
  return rule;
}

Rule int8_rule(const std::shared_ptr<Plan>& plan) {
  const auto quantise = [plan](const Node& root, Patch& patch) {
    const Layer& layer = *plan->find(root);
    return layer.narrow ? patch.replace(root, layer.narrow(patch, root)) : decline("{}", layer.report.reason);
  };
  return {"quantise-int8",
          "with --precision int8, a Linear, a Convolution or a table of embeddings has 8 bits",
          {&op::Linear, &op::Convolution, &op::Gather},
          quantise,
          RuleKind::kQuantisation,
          /*may_grow_file=*/true};
}

}  // namespace

Stage int8_stage(const StageContext& context) {
  const auto plan = std::make_shared<Plan>();
  const auto make_plan = [plan, &context](Model& model) {
    context.result.quantisation = Planner(model, context.options, *plan).run();
    os::release_free_memory();
  };
  const auto report = [plan, &context](Model& /*model*/) {
    for (const Layer& layer : plan->layers) context.result.quantisation.layers.push_back(layer.report);
  };
  Rules rules{planned(int8_rule(plan), 8, plan)};
  for (const Rule& rule : wide_rules()) rules.push_back(planned(rule, 16, plan));
  return {"quantise", {{.action = make_plan}, {rules, Legality::kDecomposable}, {.action = report}}};
}

}  // namespace cleave
