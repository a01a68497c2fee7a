#include "passes/fp16/needs.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/operands.h"
#include "ops/attention.h"
#include "passes/fp16/masks.h"
#include "passes/fp16/runtime_operators.h"

namespace cleave {
namespace {

// The smallest normal fp16 number. Below it digits are lost.
constexpr float kSmallestSafe = 0x1p-14F;

bool is_f32(const Value* value) { return value != nullptr && value->dtype() == DType::kF32 && !value->is_omitted(); }

bool is_square(const Node& node) {
  return is_one_of(node, {&op::Pow, &op::ReduceSumSquare, &op::ReduceL2}) ||
         (node.is(op::Mul) && node.input(0) == node.input(1));
}

bool mixes_operands(const Node& node) {
  return is_layer(node) ||
         is_one_of(node, {&op::LayerNormalization, &op::RMSNormalization, &op::GroupNormalization,
                          &op::InstanceNormalization, &op::Softmax, &op::MaxPool, &op::AveragePool, &op::Resize});
}

// A bias that vanishes beside the rest of a sum is not missed.
bool is_only_added(const Node& node, const Value* operand) {
  if (is_one_of(node, {&op::Add, &op::Sub, &op::Sum, &op::Concat, &op::Where, &op::Pad})) return true;
  const bool has_bias = is_one_of(node, {&op::Conv, &op::ConvTranspose, &op::Gemm, &op::LayerNormalization,
                                         &op::GroupNormalization, &op::InstanceNormalization, &op::BatchNormalization});
  return has_bias && operand == node.input(2);
}

class Analysis {
 public:
  Analysis(const Model& model, const RangeMeter& ranges) : ranges_(ranges), masked_(masked_values(model)) {
    for_each_node(model.graph(), [&](const Node& node) { look_at_meaning(node); });
    for_each_node(model.graph(), [&](const Node& node) { look_at_ranges(node); });
  }

  Reasons reasons;

 private:
  void look_at_meaning(const Node& node) {
    const bool gives_no_float = float_results(node).empty();
    if (is_one_of(node, {&op::Sin, &op::Cos, &op::Tan})) {
      keep_exact(node, node.input(0), "it leads to a sinusoid");
    } else if (node.is(op::Resize)) {
      for (const size_t input : {1, 2}) keep_chain(node.input(input), "it leads to a Resize's scales");
    } else if (is_one_of(node, {&op::GridSample, &op::RoiAlign})) {
      keep_exact(node, node.input(1), "it computes coordinates");
    } else if (is_one_of(node, {&op::Floor, &op::Ceil, &op::Round, &op::Mod, &op::Range}) ||
               (node.is(op::Cast) && gives_no_float && is_integer(node.output()->dtype()))) {
      for (const Value* operand : node.inputs()) keep_exact(node, operand, "it leads to a whole number");
    } else if (is_one_of(node, {&op::Sqrt, &op::Log, &op::Reciprocal, &op::Div})) {
      keep_denominator(node, node.inputs().back());
    } else if (node.is(op::CumSum)) {
      reasons.try_emplace(&node, "it is a running sum");
    }
    look_for_sizes(node);
    if (node.has(kNoFp16Form) && !has_runtime_fp16_form(node)) reasons.try_emplace(&node, "it has no fp16 form");
  }

  // Sizes that were small while measuring may be large later.
  void look_for_sizes(const Node& node) {
    const auto is_size = [&](const Value* input) { return sizes_.contains(input); };
    const auto is_plain = [&](const Value* input) {
      return input == nullptr || input->constant() != nullptr || is_size(input);
    };
    const bool reads_only_sizes =
        std::ranges::any_of(node.inputs(), is_size) && std::ranges::all_of(node.inputs(), is_plain);
    if (!is_one_of(node, {&op::Shape, &op::Size}) && !reads_only_sizes) return;
    // These give data, whose size alone is computed.
    if (is_layer(node) || is_one_of(node, {&op::ConstantOfShape, &op::Expand, &op::Tile, &op::Where})) return;
    if (node.input(0)->constant() != nullptr && is_f32(node.input(0)) && !node.has(kElementwise)) return;
    for (const Value* output : node.outputs()) sizes_.insert(output);
    if (!float_results(node).empty()) reasons.try_emplace(&node, "it computes with sizes");
  }

  void keep_exact(const Node& reader, const Value* operand, std::string_view reason) {
    if (!is_f32(operand)) return;
    reasons.try_emplace(&reader, reason);
    keep_chain(operand, reason);
  }

  // All that computes the value, back to the layers before it.
  void keep_chain(const Value* last, std::string_view reason) {
    for (std::vector<const Value*> pending{last}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      const Node* node = is_f32(value) ? value->producer() : nullptr;
      if (node == nullptr || mixes_operands(*node) || !in_chains_.insert(node).second) continue;
      reasons.try_emplace(node, reason);
      pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
    }
  }

  // Squares leave the range at both ends, and an epsilon beside them must survive until the division.
  void keep_denominator(const Node& reader, const Value* operand) {
    constexpr size_t kLongestChain = 8;
    std::vector<const Node*> chain{&reader};
    while (is_f32(operand) && operand->producer() != nullptr && chain.size() < kLongestChain) {
      const Node& node = *chain.emplace_back(operand->producer());
      if (is_square(node) || has_tiny_constant(node)) {
        for (const Node* link : chain) reasons.try_emplace(link, "it is part of a sum of squares or a denominator");
        if (is_square(node)) return;
      } else if (mixes_operands(node) || node.inputs().empty()) {
        return;
      }
      operand = node.input(0)->constant() != nullptr ? node.input(1) : node.input(0);
    }
  }

  static bool has_tiny_constant(const Node& node) {
    return std::ranges::any_of(node.inputs(), [](const Value* input) {
      const double element = std::abs(single_element(input).value_or(0));
      return element > 0 && element < kSmallestSafe;
    });
  }

  std::optional<float> largest_in(const Value& value) const {
    const Magnitudes* measured = ranges_.of(value);
    if (measured == nullptr && value.constant() == nullptr) return std::nullopt;
    const Magnitudes magnitudes = measured != nullptr ? *measured : magnitudes_of(*value.constant());
    return masked_.contains(&value) ? magnitudes.largest_unmasked : magnitudes.largest;
  }

  void look_at_ranges(const Node& node) {
    if (reasons.contains(&node)) return;
    Values tensors = float_operands(node);
    std::ranges::copy(float_results(node), std::back_inserter(tensors));
    for (const Value* tensor : tensors) {
      const std::optional<float> largest = largest_in(*tensor);
      if (!largest) {
        reasons.try_emplace(&node, "its range could not be measured");
      } else if (*largest > kLargestSafe) {
        reasons.try_emplace(&node, "it would overflow");
      } else if (*largest > 0 && *largest < kSmallestSafe &&
                 (tensor->producer() == &node || !is_only_added(node, tensor))) {
        reasons.try_emplace(&node, "it would vanish");
      }
    }
    const Magnitudes* scores = node.is(op::ScaledAttention) ? ranges_.inside(node) : nullptr;
    if (scores != nullptr && scores->largest_unmasked > kLargestSafe) reasons.try_emplace(&node, "it would overflow");
  }

  const RangeMeter& ranges_;
  std::unordered_set<const Value*> masked_;
  std::unordered_set<const Value*> sizes_;
  std::unordered_set<const Node*> in_chains_;
};

}  // namespace

Values float_operands(const Node& node) {
  Values operands = node.is(op::Resize) ? Values{node.input(0)} : node.inputs();
  std::erase_if(operands, std::not_fn(is_f32));
  return operands;
}

Values float_results(const Node& node) {
  Values results = node.outputs();
  std::erase_if(results, std::not_fn(is_f32));
  return results;
}

bool is_layer(const Node& node) {
  const bool is_outer_product = node.is(op::MatMul) && node.input(0)->has_shape() && node.input(0)->dim(-1) == 1;
  const auto is_weight = [](const Value* operand) {
    return operand->constant() != nullptr && !operand->constant()->is_small();
  };
  return (node.has(kComputeBound) && !is_outer_product) || std::ranges::any_of(float_operands(node), is_weight);
}

Reasons reasons_for_fp32(const Model& model, const RangeMeter& ranges) { return Analysis(model, ranges).reasons; }

}  // namespace cleave
