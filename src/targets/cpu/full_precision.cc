#include "targets/cpu/full_precision.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/operands.h"
#include "operators/cached_attention/cached_attention.h"
#include "operators/convolution/convolution.h"
#include "operators/group_norm/group_norm.h"
#include "operators/layer_norm/layer_norm.h"
#include "operators/linear/linear.h"
#include "operators/matmul/matmul.h"
#include "operators/recurrent/recurrent.h"
#include "operators/resize/resize.h"
#include "ops/attention.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {
namespace {

bool is_computed_float(const Value* value) {
  return value != nullptr && value->constant() == nullptr && is_float(value->dtype());
}

// A tensor's own sizes do not depend on its elements.
bool has_computed_elements(const Value* value) {
  if (value == nullptr || value->constant() != nullptr) return false;
  return value->producer() == nullptr || !is_one_of(*value->producer(), {&op::Shape, &op::Size});
}

bool is_standard(const Node& node, std::string_view name) { return node.op().domain.empty() && node.op().name == name; }

bool has_residual_slot(const Node& node) {
  return node.has(kLinearLayer) || is_one_of(node, {&op::Convolution, &op::GroupedConvolution, &op::ConvolutionInt8});
}

bool is_product(const Node& node) {
  return has_residual_slot(node) ||
         is_one_of(node, {&op::TransposedMatMul, &op::PackedAttention, &op::CachedAttention, &op::MatMul, &op::Gemm,
                          &op::Einsum, &op::Conv, &op::ConvTranspose, &op::PackedLstm, &op::PackedGru});
}

// Its result has a scale of its own, whatever that of its input.
bool normalises(const Node& node) {
  return is_one_of(
      node, {&op::LayerNorm, &op::GroupNorm, &op::LayerNormalization, &op::RMSNormalization, &op::GroupNormalization,
             &op::InstanceNormalization, &op::Softmax, &op::Sigmoid, &op::Tanh, &op::Sin, &op::Cos});
}

// The values that hold a model's inputs as the caller gave them, or nearly: no layer has yet mixed or normalised them.
// The mean of such a feature may be thousands of times its spread, which leaves the spread few digits.
class RawFeatures {
 public:
  explicit RawFeatures(const Graph& graph) {
    for_each_node(graph, [&](const Node& node) {
      for (const Value* output : node.outputs()) {
        if (passes_on(node, *output)) values_.insert(output);
      }
    });
  }

  bool are_multiplied_by(const Node& layer) const {
    if (layer.is(op::Convolution) && layer.input(abi::convolution::kNorm.gain) != nullptr) return false;
    const size_t operands = layer.is(op::PackedAttention) ? 3 : layer.is(op::TransposedMatMul) ? 2 : 1;
    return std::ranges::any_of(std::span(layer.inputs()).first(operands), [&](const Value* x) { return holds(x); });
  }

 private:
  bool holds(const Value* value) const {
    if (value == nullptr || value->constant() != nullptr || value->dtype() == DType::kBool) return false;
    return value->producer() == nullptr || values_.contains(value);
  }

  bool passes_on(const Node& node, const Value& output) const {
    if (!node.subgraphs().empty()) return true;
    // Attention averages its values, which keeps their mean.
    if (node.is(op::PackedAttention)) return holds(node.input(kValue));
    if (is_one_of(node, {&op::MatMul, &op::TransposedMatMul}) && node.input(0)->produced_by(op::Softmax) != nullptr)
      return holds(node.input(1));
    if (has_residual_slot(node)) return holds(node.input(abi::epilogue::kResidual));
    const bool is_sum_before_norm = node.is(op::LayerNorm) && output.output_index() == 1;
    if (is_product(node) || (normalises(node) && !is_sum_before_norm)) return false;
    if (is_one_of(node, {&op::Shape, &op::Size})) return false;
    if (is_one_of(node, {&op::Cast, &op::DequantizeLinear, &op::Gather})) return holds(node.input(0));
    return std::ranges::any_of(node.inputs(), [&](const Value* input) {
      return holds(input) && (is_float(input->dtype()) || input->dtype() == output.dtype()) &&
             !only_scales(node, *input);
    });
  }

  // A mask, or a factor for each token, is no feature.
  static bool only_scales(const Node& node, const Value& input) {
    if (!is_one_of(node, {&op::Mul, &op::Div}) || !input.has_shape() || !node.output()->has_shape()) return false;
    const Value* other = node.input(node.input(0) == &input ? 1 : 0);
    return other->constant() == nullptr && have_same_shape(other, node.output()) && !have_same_shape(&input, other);
  }

  std::unordered_set<const Value*> values_;
};

// Marks the nodes that a value is computed from.
class Ancestors {
 public:
  Ancestors(FullPrecision& found, bool stops_at_products, bool follows_integers = false)
      : found_(found), stops_at_products_(stops_at_products), follows_integers_(follows_integers) {}

  void mark(Values pending, std::string_view reason) {
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      if (follows_integers_ ? !has_computed_elements(value) : !is_computed_float(value)) continue;
      // The input of a subgraph comes from its node's inputs, or from the turn before.
      const Node* node = value->producer() != nullptr ? value->producer() : value->graph()->owner();
      if (node == nullptr || !visited_.insert(node).second) continue;
      found_.try_emplace(node, reason);
      if (stops_at_products_ && is_product(*node)) {
        if (has_residual_slot(*node)) pending.push_back(node->input(abi::epilogue::kResidual));
        continue;
      }
      std::ranges::copy(node->inputs(), std::back_inserter(pending));
      for (const Subgraph& subgraph : node->subgraphs())
        std::ranges::copy(subgraph.graph->outputs(), std::back_inserter(pending));
    }
  }

 private:
  FullPrecision& found_;
  bool stops_at_products_;
  bool follows_integers_;
  std::unordered_set<const Node*> visited_;
};

bool rounds(const Node& node) {
  return is_one_of(node, {&op::Floor, &op::Ceil, &op::Round, &op::Mod, &op::Range, &op::QuantizeLinear,
                          &op::DynamicQuantizeLinear}) ||
         (node.is(op::Cast) && is_integer(node.output()->dtype()));
}

// A comparison that only chooses between two values is most often an activation, which is continuous.
bool decides_by_a_threshold(const Node& node) {
  return is_one_of(node, {&op::Less, &op::LessOrEqual, &op::Greater, &op::GreaterOrEqual}) &&
         !std::ranges::all_of(node.output()->uses(), [](const Use& use) { return use.user->is(op::Where); });
}

// The inputs whose elements are sizes or bounds.
Values size_operands(const Node& node) {
  if (is_one_of(node, {&op::Range, &op::ConstantOfShape})) return node.inputs();
  if (is_one_of(node, {&op::Reshape, &op::Expand, &op::Tile, &op::Pad, &op::Resample})) return {node.input(1)};
  if (node.is(op::Slice)) return {node.input(1), node.input(2)};
  return node.is(op::Resize) ? Values{node.input(2), node.input(3)} : Values{};
}

constexpr std::string_view kReadsRawFeatures = "it reads raw features, whose mean may dwarf their spread";

}  // namespace

FullPrecision find_full_precision_layers(const Graph& graph) {
  FullPrecision found;
  const RawFeatures raw_features(graph);
  // These magnify an error however far back it was made.
  Ancestors all(found, /*stops_at_products=*/false);
  // These depend on small differences between the last layer's results.
  Ancestors nearest(found, /*stops_at_products=*/true);
  for_each_node(graph, [&](const Node& node) {
    if (is_product(node) && raw_features.are_multiplied_by(node)) {
      found.try_emplace(&node, kReadsRawFeatures);
    } else if (is_one_of(node, {&op::Sin, &op::Cos}) || is_standard(node, "Tan")) {
      all.mark(node.inputs(), "it leads to a sinusoid");
    } else if (rounds(node)) {
      all.mark(node.inputs(), "it leads to a whole number");
    } else if (node.is(op::Resize)) {
      all.mark({node.input(1), node.input(2)}, "it leads to a Resize's scales");
    } else if (is_one_of(node, {&op::ArgMax, &op::ArgMin, &op::TopK, &op::Hardmax}) ||
               is_standard(node, "NonMaxSuppression")) {
      nearest.mark(node.inputs(), "its results are ranked");
    } else if (decides_by_a_threshold(node)) {
      nearest.mark(node.inputs(), "its results are held against a threshold");
    } else if (is_standard(node, "GridSample") || is_standard(node, "RoiAlign")) {
      nearest.mark({node.input(1)}, "it computes coordinates");
    }
  });
  return found;
}

FullPrecision find_raw_feature_layers(const Graph& graph) {
  FullPrecision found;
  const RawFeatures raw_features(graph);
  for_each_node(graph, [&](const Node& node) {
    if (is_product(node) && raw_features.are_multiplied_by(node)) found.emplace(&node, kReadsRawFeatures);
  });
  return found;
}

FullPrecision find_size_deciding_nodes(const Graph& graph) {
  FullPrecision found;
  Ancestors ancestors(found, /*stops_at_products=*/false, /*follows_integers=*/true);
  for_each_node(graph,
                [&](const Node& node) { ancestors.mark(size_operands(node), "it decides the size of a tensor"); });
  return found;
}

bool has_layers_whose_readers_need_full_precision(const Graph& graph) {
  return std::ranges::any_of(find_full_precision_layers(graph), [](const auto& entry) {
    return is_product(*entry.first) && entry.second != kReadsRawFeatures;
  });
}

}  // namespace cleave
