// Attention becomes MultiHeadAttention, on packed projections where it can.
#include "ops/attention.h"

#include <cmath>

#include "ops/expr/tensors.h"
#include "targets/contrib/contrib.h"
#include "targets/cuda/families.h"
#include "targets/cuda/support.h"
#include "tensor/recipes.h"

namespace cleave::cuda {
namespace {

// The last axis goes from [tensors, heads, size] to [heads, tensors, size].
Tensor interleaved(const Tensor& weights, int64_t tensors, int64_t heads) {
  const int64_t width = weights.shape().back();
  const Tensor by_head = weights.reshaped({weights.count() / width, tensors, heads, width / tensors / heads});
  return transposed(by_head, {0, 2, 1, 3}).reshaped(weights.shape());
}

// x @ weights + bias
struct Projection {
  Value* x;
  Tensor weights;
  std::optional<Tensor> bias;
};

// Empty unless the value has three axes and one reader, and its weights are constant.
std::optional<Projection> projection_of(Value* value) {
  m::Any x;
  m::Constant weights, bias;
  m::Op product{op::MatMul};
  const bool has_bias = Patch::match_shared(value, m::Add(product(x, weights), bias));
  if (!has_bias && !Patch::match_shared(value, product(x, weights))) return std::nullopt;
  if (!value->has_rank(3) || !value->has_one_use() || !product->output()->has_one_use()) return std::nullopt;
  if (weights->rank() != 2 || (has_bias && bias->shape() != Shape{weights->dim(1)})) return std::nullopt;
  return Projection{x, weights.tensor(), has_bias ? std::optional(bias.tensor()) : std::nullopt};
}

// The same projection, with a change to both its weights and its bias.
Value* add_projection(Patch& patch, const Projection& projection, const std::function<Tensor(const Tensor&)>& change) {
  Value* product = patch.add(op::MatMul, {projection.x, patch.constant(change(projection.weights))});
  return projection.bias ? patch.add(op::Add, {product, patch.constant(change(*projection.bias))}) : product;
}

// If the pieces are all of Split(x @ weights + bias), in order: that product as [batch, tokens, heads, pieces, size].
Value* add_packed_projection(Patch& patch, const Values& pieces, int64_t heads) {
  const Node* split = pieces.front()->produced_by(op::Split);
  if (split == nullptr || split->outputs() != pieces || split->get(attr::kAxis) != 2) return nullptr;
  for (const Value* piece : pieces) {
    if (!piece->has_one_use() || !have_same_shape(piece, pieces.front())) return nullptr;
  }
  const std::optional<Projection> projection = projection_of(split->input(0));
  if (!projection) return nullptr;
  const auto count = std::ssize(pieces);
  Value* packed =
      add_projection(patch, *projection, [&](const Tensor& weights) { return interleaved(weights, count, heads); });
  return patch.add(op::Reshape, {packed, patch.ints({0, 0, heads, count, head_size_of(*pieces.front(), heads)})});
}

// The kernel takes [batch or 1, heads or 1, queries, keys]. Null if there is no mask.
Value* add_attention_bias(Patch& patch, const Node& attention) {
  Value* bias = attention.input(kScoreBias);
  const DType dtype = attention.output()->dtype();
  if (Value* keep = attention.input(kScoreKeep)) {
    const float fill = attention.get(attr::kFill);
    // A wholly masked row stays uniform only if the fill's rounding swallows the scores that it is added to.
    constexpr double kLeastSpacing = 32;
    if (-fill * epsilon_of(dtype) < kLeastSpacing)
      throw_decline("masked scores are replaced by {}, which a bias cannot do", fill);
    bias = patch.add(op::Where, {keep, bias != nullptr ? bias : patch.scalar(dtype, 0), patch.scalar(dtype, fill)});
  }
  if (bias == nullptr) return nullptr;
  if (attention.get(attr::kZeroUndefinedRows)) throw_decline("the kernel does not give zeros for wholly masked rows");
  Value* query = attention.input(kQuery);
  Value* key = attention.input(kKey);
  if (bias->has_rank(4) && bias->dim(2) == token_count_of(*query) && bias->dim(3) == token_count_of(*key)) return bias;
  const auto tokens = [&](Value* tensor) {
    return patch.add(op::Unsqueeze, {add_token_count(patch, tensor), patch.ints({0})});
  };
  Value* shape = patch.add(op::Concat, {patch.ints({1, 1}), tokens(query), tokens(key)}, {{attr::kAxis, 0}});
  return patch.add(op::Expand, {bias, shape});
}

// Adds hidden keys up to a multiple of kKeyAlignment. A bias of -inf gives them no weight, even in a wholly masked row.
void pad_keys(Patch& patch, Values& inputs) {
  const Expr count = Expr(patch, inputs[kKey]).size(1);
  const Expr aligned = (count + (kKeyAlignment - 1)) / kKeyAlignment * kKeyAlignment;
  for (const AttentionInput input : {kKey, kValue}) inputs[input] = pad_to({patch, inputs[input]}, 1, aligned, 0);
  inputs.back() = pad_to({patch, inputs.back()}, 3, aligned, -HUGE_VAL);
}

// query * factor. The factor goes into the weights of the query's projection, if it has one.
Value* add_scaled(Patch& patch, Value* query, const std::optional<Projection>& projection, double factor) {
  if (!projection) return Expr(patch, query) * factor;
  return add_projection(patch, *projection, [&](const Tensor& weights) {
    const Tensor scaled = multiplied(weights, Tensor::scalar(DType::kF64, factor));
    if (!is_finite(scaled)) throw_decline("the query's weights would overflow with the scale in them");
    return scaled;
  });
}

void require_matching_operands(const Node& attention) {
  const Value* result = attention.output();
  if (attention.get(attr::kKvHeads) != attention.get(attr::kHeads))
    throw_decline("the kernel does not share keys between heads");
  // 0 would stand for the usual scale.
  if (attention.get(attr::kScale) == 0) throw_decline("the scale is 0");
  for (const AttentionInput input : {kQuery, kKey, kValue}) {
    if (attention.input(input)->dim(0) != result->dim(0))
      throw_decline("{} may broadcast along the batch", attention.input(input)->type());
  }
  if (token_count_of(*attention.input(kQuery)) != result->dim(1)) throw_decline("the mask may broadcast the queries");
  if (provably_different(token_count_of(*attention.input(kKey)), token_count_of(*attention.input(kValue))))
    throw_decline("the mask broadcasts the keys");
}

Value* add_rows(Patch& patch, Value* tensor) { return tensor->rank() == 4 ? add_tokens_first(patch, tensor) : tensor; }

// ScaledAttention  =>  MultiHeadAttention. With `may_pack`, it reads Q, K and V, or else K and V, from one product.
Outcome use_multi_head_attention(bool may_pack, const Node& root, Patch& patch) {
  require_matching_operands(root);
  const int64_t heads = root.get(attr::kHeads);
  const double usual_scale = 1 / std::sqrt(head_size_of(*root.input(kQuery), heads));
  const auto add_attention = [&](const Values& inputs, double scale) -> const Node& {
    const Attributes attributes{{attr::kNumHeads, heads}, {attr::kScale, scale}};
    return contrib::add_contrib(patch, "MultiHeadAttention", inputs, attributes, {root.output()->type()});
  };
  const double scale = root.get(attr::kScale);
  // A mask is sized from the unpacked tensors, which would keep them alive.
  const bool is_masked = root.input(kScoreBias) != nullptr || root.input(kScoreKeep) != nullptr;
  const bool packs = may_pack && !is_masked;
  Values inputs{root.input(kQuery), root.input(kKey), root.input(kValue)};
  if (Value* all = packs ? add_packed_projection(patch, inputs, heads) : nullptr)
    return patch.replace(root, contrib::within(why_not, add_attention({all}, scale)).output());

  // Before anything new reads the query.
  const std::optional<Projection> projection = projection_of(root.input(kQuery));
  if (Value* two = packs ? add_packed_projection(patch, {inputs[kKey], inputs[kValue]}, heads) : nullptr)
    inputs = {inputs[kQuery], two};
  for (Value*& input : inputs) input = add_rows(patch, input);
  if (is_masked) inputs.insert(inputs.end(), {nullptr, nullptr, add_attention_bias(patch, root)});

  const Node* attention = &add_attention(inputs, scale);
  if (!why_not(*attention).empty() && is_masked) {
    pad_keys(patch, inputs);
    attention = &add_attention(inputs, scale);
  } else if (!why_not(*attention).empty()) {
    inputs[kQuery] = add_scaled(patch, inputs[kQuery], projection, scale / usual_scale);
    attention = &add_attention(inputs, usual_scale);
  }
  return patch.replace(root, contrib::within(why_not, *attention).output());
}

}  // namespace

Rules attention_rules() {
  return {{"use-multi-head-attention",
           "for cuda, attention is MultiHeadAttention, with its projections packed by head",
           {&op::ScaledAttention},
           std::bind_front(use_multi_head_attention, /*may_pack=*/true),
           RuleKind::kLowering,
           /*may_grow_file=*/true,
           std::bind_front(use_multi_head_attention, /*may_pack=*/false)}};
}

}  // namespace cleave::cuda
