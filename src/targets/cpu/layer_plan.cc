#include "targets/cpu/layer_plan.h"

#include "operators/rounded_convolution/rounded_convolution.h"
#include "quantise/spill.h"
#include "targets/cpu/embeddings.h"
#include "targets/cpu/families.h"
#include "targets/cpu/int4_layers.h"
#include "targets/cpu/int8_attention.h"
#include "targets/cpu/int8_gain.h"
#include "targets/cpu/int8_layers.h"
#include "targets/cpu/tied_embeddings.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// For a layer that is not calibrated, since it lies in a subgraph or there are no samples.
constexpr double kAssumedRows = 64;

using AddWithWeights = Value* (*)(Builder& builder, const Node& node, const StoredWeights& weights);

LayerForm form_of(AddWithWeights add, const std::optional<StoredWeights>& weights) {
  if (!weights) return {};
  return {[add, stored = *weights](Builder& builder, const Node& node) { return add(builder, node, stored); },
          weights->bits};
}

class Planner {
 public:
  Planner(const Model& model, int bits, const PipelineOptions& options, LayerPlan& plan)
      : model_(model), bits_(bits), options_(options), laboratory_(*options.laboratory), plan_(plan) {}

  std::optional<Calibration> run() {
    list_layers();
    std::optional<Calibration> calibration = calibrate();
    if (bits_ == 4) products_.emplace(model_, laboratory_.threads);
    size_t done = 0;
    for (PlannedLayer& layer : plan_.layers) {
      laboratory_.announce("rounding the weights", done++, plan_.layers.size());
      if (!layer.report.reason.empty() || layer.head != nullptr) continue;
      try {
        const LayerProfile* profile = calibration ? calibration->profile_of(*layer.node) : nullptr;
        if (layer.node->is(op::Gather)) {
          prepare_table(layer);
        } else if (layer.node->is(op::PackedAttention)) {
          prepare_attention(layer, profile);
        } else {
          prepare_product(layer, profile);
        }
      } catch (const Decline& decline) {
        layer.report.reason = decline.what();
      }
    }
    return calibration;
  }

 private:
  void list_layers() {
    const FullPrecision raw = find_raw_feature_layers(model_.graph());
    const FullPrecision decide_sizes = find_size_deciding_nodes(model_.graph());
    for_each_node(model_.graph(), [&](const Node& node) {
      if (!node.has(kComputeBound) && !is_embedding(node)) return;
      PlannedLayer& layer = plan_.layers.emplace_back(PlannedLayer{.node = &node, .report = {.node = node.describe()}});
      plan_.by_node.emplace(&node, &layer);
      const bool is_kept = options_.keeps_fp32 && options_.keeps_fp32(node);
      // Centring lets 8 bits serve raw features, but 16 bits have no centre.
      layer.needs_floats = is_kept || decide_sizes.contains(&node) || raw.contains(&node);
      if (is_kept) {
        layer.report.reason = "it was asked for";
      } else if (decide_sizes.contains(&node)) {
        layer.report.reason = decide_sizes.at(&node);
      } else if (node.is(op::PackedAttention) && bits_ == 8) {
        layer.report.reason = layer.needs_floats ? raw.at(&node) : why_no_byte_scores(node);
      } else if (!is_embedding(node)) {
        layer.report.reason = why_no_int8(node);
      }
    });
    for (PlannedLayer& layer : plan_.layers) {
      const Node* head = layer.report.reason.empty() ? head_tied_to(*layer.node) : nullptr;
      if (head != nullptr && !plan_.find(*head)->needs_floats) layer.head = plan_.find(*head);
    }
  }

  std::optional<Calibration> calibrate() const {
    if (laboratory_.samples.count == 0) return std::nullopt;
    std::vector<const Node*> calibrated;
    for (const PlannedLayer& layer : plan_.layers) {
      const Node& node = *layer.node;
      if (layer.report.reason.empty() && !node.is(op::Gather) && &node.graph() == &model_.graph())
        calibrated.push_back(&node);
    }
    const auto operand_of = [](Builder& builder, const Node& layer) {
      return layer.is(op::PackedAttention) ? add_first_keys(builder, layer) : add_operand_of(builder, layer);
    };
    return Calibration(model_, calibrated, operand_of, /*keeps_rows=*/bits_ == 4, laboratory_);
  }

  static void prepare_table(PlannedLayer& layer) {
    if (!is_finite(*layer.node->input(0)->constant())) throw_decline("an entry is infinite or NaN");
    const auto add = [](Builder& builder, const Node& gather) {
      return add_quantised_embedding(builder, gather, DType::kI8);
    };
    layer.narrow = {add, 8};
    layer.gain = int8_gain(*layer.node, 0);
  }

  static void prepare_attention(PlannedLayer& layer, const LayerProfile* profile) {
    if (profile == nullptr) throw_decline("its keys cannot be measured, since it lies in a subgraph");
    if (profile->output_elements == 0) throw_decline("the samples do not reach it");
    layer.gain = byte_scores_gain(*layer.node, profile->output_elements, profile->input_rows);
    if (layer.gain <= 0) throw_decline("it is faster in 16 bits at the samples' sizes");
    layer.narrow = {form_with_byte_scores(profile->input), 8};
  }

  void prepare_product(PlannedLayer& layer, const LayerProfile* measured) {
    const Node& node = *layer.node;
    const LayerProfile assumed{.output_elements = kAssumedRows * static_cast<double>(node.get(abi::kChannels))};
    const LayerProfile& profile = measured != nullptr ? *measured : assumed;
    if (profile.output_elements == 0) throw_decline("the samples do not reach it");
    plan_.multiply_adds += multiply_adds_of(node, profile.output_elements);
    const bool has_int4 = bits_ == 4 && node.is(op::Linear);
    layer.gain = has_int4 ? int4_gain(node) : int8_gain(node, profile.output_elements);
    if (layer.gain <= 0) throw_decline("it is faster in 16 bits at the samples' sizes");

    const RotatedLayer rotated(node, profile.input);
    std::optional<StoredWeights> narrow = int8_weights(rotated);
    narrow->rounds_pixels =
        node.is(op::Convolution) && rotated.geometry.k > rotated.geometry.channels && may_get_rounded_pixels(node);
    std::optional<StoredWeights> wide;
    if (has_int4) wide = std::exchange(narrow, spilled(int4_weights(rotated, profile.rows, products_.value())));
    for (PlannedLayer& reader : plan_.layers) {
      if (&reader != &layer && reader.head != &layer) continue;
      const AddWithWeights add = &reader == &layer ? add_rotated_layer : add_tied_lookup;
      reader.narrow = form_of(add, narrow);
      reader.wide = form_of(add, wide);
    }
  }

  // Compensated weights take too long to make again whenever they are written.
  StoredWeights spilled(StoredWeights weights) const {
    std::vector<Tensor*> large;
    for (auto& [place, tensor] : weights.constants) {
      if (!tensor.is_small()) large.push_back(&tensor);
    }
    if (!large.empty()) spill(large, laboratory_.folder);
    return weights;
  }

  const Model& model_;
  int bits_;
  const PipelineOptions& options_;
  const Laboratory& laboratory_;
  LayerPlan& plan_;
  std::optional<MatrixProducts> products_;
};

}  // namespace

std::optional<Calibration> plan_layers(const Model& model, int bits, const PipelineOptions& options, LayerPlan& plan) {
  return Planner(model, bits, options, plan).run();
}

}  // namespace cleave
