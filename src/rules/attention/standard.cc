// Between ScaledAttention and the Attention operator of opset 23.
#include <cmath>
#include <limits>

#include "ops/attention.h"
#include "rules/attention/attention.h"

namespace cleave {
namespace {

enum StandardInput : uint8_t { kMask = 3, kPastKey, kPastValue, kUnpaddedLengths };
enum StandardOutput : uint8_t { kPresentKey = 1, kPresentValue, kScoresOutput };

// ONNX Runtime takes the lowest float in a mask to mean -inf, which matters where a whole row has it.
Expr add_standard_bias(Expr mask) {
  if (mask->dtype() == DType::kBool) return add_mask_bias(mask, DType::kF32);
  return where(equal(mask, std::numeric_limits<float>::lowest()), -HUGE_VAL, mask);
}

std::string unsupported_feature(const Node& node, const Attributes& attributes) {
  if (node.input(kQuery)->dtype() != DType::kF32 || node.input(kValue)->dtype() != DType::kF32)
    return "a type other than f32";
  if (attributes.get(attr::kSoftcap) != 0) return "a soft cap";
  if (attributes.get(attr::kLeftWindowSize) >= 0 || attributes.get(attr::kRightWindowSize) >= 0) return "a window";
  if (attributes.get(attr::kSoftmaxPrecision) != DType::kF32) return "a Softmax in another type";
  if (node.input(kUnpaddedLengths) != nullptr) return "unpadded lengths";
  if (node.output_count() > kScoresOutput && !node.output(kScoresOutput)->uses().empty())
    return "its scores as an output";
  const Value* mask = node.input(kMask);
  if (mask != nullptr && mask->dtype() != DType::kBool && mask->dtype() != DType::kF32) return "a mask of integers";
  return "";
}

// Attention(q, k, v, mask, past k, past v)  =>  ScaledAttention(q, Concat(past k, k), Concat(past v, v), mask)
Outcome read_standard_attention(const Node& root, Patch& patch) {
  const Attributes defaults{{attr::kIsCausal, false},
                            {attr::kSoftcap, 0.0},
                            {attr::kLeftWindowSize, -1},
                            {attr::kRightWindowSize, -1},
                            {attr::kSoftmaxPrecision, DType::kF32}};
  const Attributes attributes = defaults.with(root.attributes());

  if (const std::string feature = unsupported_feature(root, attributes); !feature.empty())
    return decline("it has {}", feature);
  Value* query = root.input(kQuery);
  const auto heads_in = [&](const Value* tensor, Attr<int64_t> key) {
    return tensor->rank() == 3 ? attributes.get(key) : tensor->dim(1).constant().value_or(0);
  };
  const int64_t heads = heads_in(query, attr::kQNumHeads);
  const int64_t kv_heads = heads_in(root.input(kKey), attr::kKvNumHeads);

  const auto with_past = [&](AttentionInput input, StandardInput past) {
    if (root.input(past) == nullptr) return root.input(input);
    return patch.add(op::Concat, {root.input(past), add_heads_first(patch, root.input(input), kv_heads)},
                     {{attr::kAxis, 2}});
  };
  Value* key = with_past(kKey, kPastKey);
  Value* value = with_past(kValue, kPastValue);

  Expr bias;
  if (Value* mask = root.input(kMask)) {
    // A shorter mask is padded, where ours would be broadcast or refused.
    if (mask->dim(-1) != token_count_of(*key)) return decline("the mask {} may not cover all keys", mask->type());
    bias = add_standard_bias({patch, mask});
  }
  if (attributes.get(attr::kIsCausal)) {
    const Expr past =
        root.input(kPastKey) != nullptr ? add_token_count(patch, root.input(kPastKey)) : scalar(patch, DType::kI64, 0);
    const Expr visible = add_causal_mask(add_token_count(patch, query), add_token_count(patch, key), past);
    const Expr causal = add_mask_bias(visible, DType::kF32);
    bias = bias != nullptr ? bias + causal : causal;
  }

  const double scale =
      attributes.has(attr::kScale) ? attributes.get(attr::kScale) : 1 / std::sqrt(head_size_of(*query, heads));
  if (!(scale > 0)) return decline("its scale is not positive");
  Value* result = patch.add(op::ScaledAttention, {query, key, value, bias},
                            {{attr::kHeads, heads},
                             {attr::kKvHeads, kv_heads},
                             {attr::kScale, scale},
                             {attr::kZeroUndefinedRows, root.input(kMask) != nullptr}});
  return patch.replace(root, {query->rank() == 4 ? add_heads_first(patch, result, heads) : result,
                              add_heads_first(patch, key, kv_heads), add_heads_first(patch, value, kv_heads)});
}

// ScaledAttention(q, k, v, Where(mask, 0, -inf))  =>  Attention(q, k, v, mask)
Outcome write_standard_attention(const Node& root, Patch& patch) {
  const Attributes& attributes = root.attributes();
  Values inputs{root.input(kQuery), root.input(kKey), root.input(kValue)};
  if (inputs[0]->dim(0) != inputs[1]->dim(0) || inputs[0]->dim(0) != inputs[2]->dim(0))
    return decline("the batches may broadcast");
  for (const Value* tensor : inputs) {
    if (product(tensor->shape()).lower_bound() > 0) continue;
    return decline("{} may be empty, which ONNX Runtime's Attention refuses", tensor->type());
  }
  if (attributes.get(attr::kScale) < 0) return decline("the scale is negative");

  // Runtimes differ on rows that a float mask hides wholly, so only a boolean mask is proved to mean the same.
  if (root.inputs().size() > inputs.size()) {
    m::Any mask;
    if (root.input(kScoreKeep) != nullptr || !attributes.get(attr::kZeroUndefinedRows) ||
        !Patch::match_shared(root.input(kScoreBias), m::Where(mask, 0.0, -HUGE_VAL))) {
      return decline("the standard operator treats fully masked rows differently");
    }
    const Shape scores{inputs[0]->dim(0), attributes.get(attr::kHeads), token_count_of(*inputs[0]),
                       token_count_of(*inputs[1])};
    if (mask->rank() < 2 || mask->dim(-2) != scores[2] || mask->dim(-1) != scores[3] ||
        !broadcasts_into(mask->shape(), scores)) {
      return decline("the mask {} does not have a row for each query", mask->type());
    }
    inputs.push_back(mask);
  }

  Attributes settings{{attr::kScale, attributes.get(attr::kScale)}};
  if (inputs[0]->rank() == 3 && inputs[1]->rank() == 3 && inputs[2]->rank() == 3) {
    settings = settings.with(
        {{attr::kQNumHeads, attributes.get(attr::kHeads)}, {attr::kKvNumHeads, attributes.get(attr::kKvHeads)}});
    return patch.replace(root, patch.add(op::Attention, inputs, settings));
  }
  for (const AttentionInput input : {kQuery, kKey, kValue}) {
    inputs[input] =
        add_heads_first(patch, inputs[input], attributes.get(input == kQuery ? attr::kHeads : attr::kKvHeads));
  }
  return patch.replace(root, add_tokens_first(patch, patch.add(op::Attention, inputs, settings)));
}

}  // namespace

Rule read_standard_attention_rule() {
  return {"read-standard-attention",
          "the Attention operator, with its cache and causal mask spelled out, for cleave's kernel",
          {&op::Attention},
          read_standard_attention};
}

Rule write_standard_attention_rule() {
  return {"write-standard-attention",
          "attention is the standard operator, where the opset has it",
          {&op::ScaledAttention},
          write_standard_attention,
          RuleKind::kLowering};
}

}  // namespace cleave
