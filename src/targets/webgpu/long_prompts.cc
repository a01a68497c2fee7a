// A source's GroupQueryAttention, which the provider computes wrongly for long prompts.
//
// It still extends the caches rightly, even in place, which no other operator can. So it stays, and for a long prompt
// its result is computed again from those caches.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ops/attention.h"
#include "ops/contrib_attributes.h"
#include "ops/expr/tensors.h"
#include "ops/group_query_attention.h"
#include "targets/contrib/contrib.h"
#include "targets/contrib/transformers.h"
#include "targets/webgpu/webgpu.h"

namespace cleave::webgpu {
namespace {

// Each is int64 [batch, queries].
struct Positions {
  Expr own;
  Expr last_visible;
};

// A first prompt may be padded at its end, and the padding sees only the tokens before it.
Positions add_positions(Builder& builder, const Node& node) {
  const Expr queries = add_token_count(builder, node.input(gqa::kQuery));
  const Expr last = reshape(Expr(builder, node.input(gqa::kLastPositions)).to(DType::kI64), {-1, 1});
  const Expr own = maximum(last + 1 - queries, 0) + arange(builder, queries);
  return {own, minimum(own, last)};
}

Expr add_rotated_queries(Builder& builder, const Node& node, Value* positions, int64_t head_size) {
  const int64_t heads = node.get(attr::kNumHeads);
  Expr query(builder, node.input(gqa::kQuery));
  // Keys and values may be packed behind the queries.
  if (node.input(gqa::kKey) == nullptr) query = slice(query, 2, 0, heads * head_size);
  if (!node.get_or(attr::contrib::kDoRotary, false)) return query;
  Value* cos = node.input(gqa::kCos);
  if (cos == nullptr || !cos->has_rank(2) || !cos->dim(1).is_constant())
    throw_decline("its rotary tables have no fixed width");
  Value* given = node.input(gqa::kPositionIds);
  const Attributes attributes{{attr::kNumHeads, heads},
                              {attr::kInterleaved, node.get_or(gqa::kRotaryInterleaved, false)},
                              {attr::kRotaryEmbeddingDim, 2 * cos->dim(1).value()}};
  const Values inputs{query, given != nullptr ? given : positions, cos, node.input(gqa::kSin)};
  return {builder,
          contrib::add_contrib(builder, "RotaryEmbedding", inputs, attributes, {node.output()->type()}).output()};
}

// bool [batch, 1, queries, keys]. Floats hold any position exactly, and the GPU compares them.
Expr add_visible_keys(const Node& node, Expr positions, Expr key_count) {
  const Expr own = unsqueeze(positions.to(DType::kF32), {1, 3});
  const Expr keys = arange(positions.builder(), key_count).to(DType::kF32);
  const int64_t window = node.get_or(gqa::kLocalWindowSize, -1);
  return window > 0 ? (keys <= own) & (keys > own - window) : keys <= own;
}

Value* add_plain_attention(Builder& builder, const Node& fused, const Positions& positions, int64_t head_size) {
  const int64_t kv_heads = fused.get(attr::kKvNumHeads);
  const Expr total = as_scalar(Expr(builder, fused.input(gqa::kTotalLength)).to(DType::kI64));
  // A cache that is updated in place has room beyond its tokens.
  const auto filled = [&](Value* cache) { return slice({builder, cache}, 2, 0, total); };
  Value* bias = fused.input(gqa::kBias);
  const Values inputs{add_rotated_queries(builder, fused, positions.own, head_size), filled(fused.output(1)),
                      filled(fused.output(2)), bias != nullptr ? slice({builder, bias}, 3, 0, total) : nullptr,
                      add_visible_keys(fused, {builder, positions.last_visible}, total)};
  const float scale = fused.get_or(attr::kScale, 0);
  return builder.add(op::ScaledAttention, inputs,
                     {{attr::kHeads, fused.get(attr::kNumHeads)},
                      {attr::kKvHeads, kv_heads},
                      {attr::kScale, scale != 0 ? scale : 1 / std::sqrt(head_size)},
                      {attr::kFill, -HUGE_VAL}});
}

// y, keys, values = GroupQueryAttention(q, ...)  =>  y = If(few queries, y, attention of q to the keys and values)
Outcome recompute_long_prompts(const Node& root, Patch& patch) {
  if (why_not(root).empty() || !is_f32_or_f16(root.output()->dtype())) return no_match();
  if (const char* obstacle = obstacle_to_recomputing(root)) return decline("{}", obstacle);
  const int64_t head_size = gqa::head_size_of(root).value_or(0);

  NodeSpec fused_spec{root.op(), root.inputs(), root.attributes(), root.output_count()};
  const Shape cache{root.output()->dim(0), root.get(attr::kKvNumHeads), Dim::unknown(), head_size};
  const DType dtype = root.output()->dtype();
  fused_spec.declared = {root.output()->type(), {dtype, cache}, {dtype, cache}};
  const Node& fused = patch.add_node(std::move(fused_spec));

  // In a branch, the lengths would be copied back from the GPU.
  const Positions positions = add_positions(patch, fused);
  const Node& choice = contrib::add_choice(
      patch, root, add_token_count(patch, root.input(gqa::kQuery)) <= kMostQueries,
      [&](Builder& builder) { return Values{builder.add(op::Identity, {fused.output()})}; },
      [&](Builder& builder) { return Values{add_plain_attention(builder, fused, positions, head_size)}; });
  return patch.replace(root, {choice.output(), fused.output(1), fused.output(2)});
}

}  // namespace

const char* obstacle_to_recomputing(const Node& attention) {
  if (!gqa::head_size_of(attention) || !attention.has(attr::kKvNumHeads)) return "the size of its heads is not known";
  if (attention.input(gqa::kSinks) != nullptr || attention.get_or(gqa::kSmoothSoftmax, 0) == 1 ||
      attention.get_or(attr::kSoftcap, 0) != 0)
    return "its softmax has sinks or a cap";
  if (!attention.get_or(gqa::kCausal, true) || attention.get_or(gqa::kSlidingWindowCache, false) ||
      attention.get_or(gqa::kLocalWindowSize, -1) == 0 || attention.inputs().size() > gqa::kInputCount)
    return "its cache is not a plain causal one";
  const bool gives_all = attention.output_count() == 3 && std::ranges::none_of(attention.outputs(), &Value::is_omitted);
  return gives_all ? nullptr : "it does not give exactly its result and both caches";
}

Rules long_prompt_rules() {
  return {{"recompute-long-prompts",
           "for webgpu, GroupQueryAttention's result is computed again where it would use flash attention",
           {&gqa::op()},
           recompute_long_prompts,
           RuleKind::kLowering}};
}

}  // namespace cleave::webgpu
