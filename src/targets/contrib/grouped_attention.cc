// A decoder's attention becomes GroupQueryAttention.
//
// That operator is always causal, and takes no other mask. Whether a model's mask is just the causal one depends on the
// padding of its inputs, so an If decides in each call, and its other branch keeps the attention as it was.
#include <algorithm>

#include "ir/model.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "ops/group_query_attention.h"
#include "passes/fp16/ranges.h"
#include "targets/contrib/stages.h"
#include "targets/contrib/transformers.h"

namespace cleave::contrib {
namespace {

// Keys or values.
struct History {
  // Those of this call's tokens.
  Value* fresh;
  // Both are null if there is no cache.
  Value* past = nullptr;
  Node* join = nullptr;
};

// With --precision fp16, a cache that is an input stays in float32, so a Cast may follow the Concat.
History history_of(Value* tensor) {
  const Node* cast = tensor->produced_by(op::Cast);
  Node* join = (cast != nullptr ? cast->input(0) : tensor)->produced_by(op::Concat);
  const bool is_cache = join != nullptr && tensor->has_rank(4) && join->get(attr::kAxis) == 2 &&
                        join->inputs().size() == 2 && join->input(0)->producer() == nullptr &&
                        join->input(0)->constant() == nullptr;
  return is_cache ? History{join->input(1), join->input(0), join} : History{tensor};
}

bool is_masked(const Node& attention) {
  return attention.input(kScoreBias) != nullptr || attention.input(kScoreKeep) != nullptr;
}

// Encoders have neither a cache nor heads that share keys, and their masks are never causal.
bool is_of_a_decoder(const Node& attention) {
  const bool shares_keys = attention.get(attr::kKvHeads) != attention.get(attr::kHeads);
  return is_masked(attention) && (shares_keys || history_of(attention.input(kKey)).past != nullptr);
}

// The If is to take the place of a cache's Concat, so all that it reads must come before that.
void move_joins_to_their_attention(Model& model) {
  for (Node& node : model.graph()) {
    if (!node.is(op::ScaledAttention) || !is_of_a_decoder(node)) continue;
    for (const AttentionInput input : {kKey, kValue}) {
      Node* join = history_of(node.input(input)).join;
      const auto is_not_earlier = [&](const Use& use) {
        return &use.user->graph() == &node.graph() && !Graph::precedes(*use.user, node);
      };
      if (join == nullptr || !std::ranges::all_of(join->output()->uses(), is_not_earlier)) continue;
      Node& moved = GraphBuilder(node).add_like(*join, join->inputs());
      Graph::copy_types(*join, moved);
      Graph::set_origins(moved, join->origins());
      moved.output()->set_label(join->output()->label());
      Graph::replace_uses(*join->output(), *moved.output());
      node.graph().erase(*join);
    }
  }
}

// Both are int32.
struct Lengths {
  // The position of each row's last token.
  Value* last;
  Value* total;
};

class GroupedAttention {
 public:
  explicit GroupedAttention(const Node& root)
      : root_(root),
        query_(root.input(kQuery)),
        keys_(history_of(root.input(kKey))),
        values_(history_of(root.input(kValue))) {
    if (root.get(attr::kScale) <= 0) throw_decline("the scale is not positive");
    if (root.input(kScoreKeep) != nullptr && root.get(attr::kFill) > kMaskedBelow)
      throw_decline("masked scores are replaced by {}, which does not hide them", root.get(attr::kFill));
    if ((keys_.past == nullptr) != (values_.past == nullptr) || !have_same_shape(root.input(kKey), root.input(kValue)))
      throw_decline("the keys and the values may differ in shape");
    for (const Value* tensor : {query_, keys_.fresh, values_.fresh}) {
      if (tensor->dim(0) != root.output()->dim(0) || token_count_of(*tensor) != root.output()->dim(1))
        throw_decline("{} may not have one row for each query", tensor->type());
    }
    if (keys_.past != nullptr && keys_.past->dim(2).is_constant() && !token_count_of(*query_).is_constant())
      throw_decline("ONNX Runtime would take the fixed length of the past for that of the whole cache");
    gives_caches_ = is_just_before_root(values_.join, root) && is_just_before_root(keys_.join, *values_.join);
  }

  // The values that the branches give.
  Values results() const {
    if (!gives_caches_) return {root_.output()};
    return {root_.output(), keys_.join->output(), values_.join->output()};
  }

  // True if the mask adds 0 to each key up to the query's own and hides the rest, and the kernel takes the sizes.
  Expr add_condition(Builder& builder) const {
    const Expr queries = add_token_count(builder, query_);
    const Expr past = add_past_count(builder);
    const Expr batch = as_scalar(Expr(builder, query_).size(0));
    // A batch may have a past or several queries, but not both.
    const Expr fits = equal((batch - 1) * (queries - 1) * past, 0);

    const DType dtype = query_->dtype();
    Expr bias = root_.input(kScoreBias) != nullptr ? Expr(builder, root_.input(kScoreBias)) : scalar(builder, dtype, 0);
    if (Value* keep = root_.input(kScoreKeep)) bias = where({builder, keep}, bias, kMaskedBelow);
    const Expr visible = add_causal_mask(queries, queries + past, past);
    const Expr excess = where(visible, abs(bias), apply(op::Relu, bias - kMaskedBelow));
    // Of no elements the largest is not 0, so an empty call takes the other branch.
    return fits & equal(emit(builder, op::ReduceMax, {excess}, {{attr::kKeepdims, false}}), 0);
  }

  Lengths add_lengths(Builder& builder) const {
    const Expr total = add_token_count(builder, query_) + add_past_count(builder);
    return {expand((total - 1).to(DType::kI32), {Expr(builder, query_).size(0)}), total.to(DType::kI32)};
  }

  Values add_fused(Builder& builder, const Lengths& lengths, const Limits& limits) const {
    const auto as_operand = [&](Value* tensor) {
      const Expr rows = tensor->rank() == 4 ? add_tokens_first(builder, tensor) : Expr(builder, tensor);
      return rows.to(query_->dtype());
    };
    const auto as_past = [&](Value* past) {
      return past != nullptr ? Expr(builder, past).to(query_->dtype()) : nullptr;
    };
    const Values inputs{as_operand(query_),  as_operand(keys_.fresh), as_operand(values_.fresh),
                        as_past(keys_.past), as_past(values_.past),   lengths.last,
                        lengths.total};
    const Attributes attributes{{attr::kNumHeads, root_.get(attr::kHeads)},
                                {attr::kKvNumHeads, root_.get(attr::kKvHeads)},
                                {attr::kScale, root_.get(attr::kScale)}};
    const Type cache = keys_.past != nullptr ? root_.input(kKey)->type() : Type::with_rank(query_->dtype(), 4);
    const Node& fused =
        add_contrib(builder, gqa::op().name, inputs, attributes, {root_.output()->type(), cache, cache});
    Values outputs = within(limits, fused).outputs();
    outputs.resize(results().size());
    return outputs;
  }

  Values add_original(Builder& builder) const {
    Values inputs = root_.inputs();
    for (const AttentionInput input : {kKey, kValue}) {
      const Node* producer = inputs[input]->producer();
      if (gives_caches_ || (keys_.past != nullptr && producer->is(op::Cast)))
        inputs[input] = builder.add_like(*producer, producer->inputs()).output();
    }
    Values outputs{builder.add_like(root_, inputs).output(), inputs[kKey], inputs[kValue]};
    outputs.resize(results().size());
    return outputs;
  }

 private:
  bool is_just_before_root(const Node* join, const Node& next) const {
    return join != nullptr && join->next() == &next && std::ranges::count(root_.inputs(), join->output()) == 1;
  }

  Expr add_past_count(Builder& builder) const {
    return keys_.past != nullptr ? add_token_count(builder, keys_.past) : scalar(builder, DType::kI64, 0);
  }

  const Node& root_;
  Value* query_;
  History keys_;
  History values_;
  // The kernel then extends the caches itself.
  bool gives_caches_ = false;
};

// ScaledAttention(q, Concat(past k, k), Concat(past v, v), mask)
//   =>  If(the mask is the causal one, GroupQueryAttention(q, k, v, past k, past v), the same as before)
Outcome use_group_query_attention(const Limits& limits, const Node& root, Patch& patch) {
  if (root.graph().parent() != nullptr || !is_of_a_decoder(root)) return no_match();
  const GroupedAttention attention(root);
  const Values results = attention.results();
  const Expr condition = attention.add_condition(patch);
  // Inside a branch ONNX Runtime would compute them on the GPU, and wait for the total in every layer.
  const Lengths lengths = attention.add_lengths(patch);
  const Node& choice = add_choice(
      patch, root, condition, [&](Builder& builder) { return attention.add_fused(builder, lengths, limits); },
      [&](Builder& builder) { return attention.add_original(builder); });
  for (size_t i = 0; i < results.size(); ++i) patch.replace(results[i], choice.output(i));
  return {Outcome::kRewritten};
}

}  // namespace

Steps grouped_attention_steps(const Limits& limits) {
  const Rule rule{"use-group-query-attention",
                  "for a GPU, a decoder's attention is GroupQueryAttention in the calls that have no padding",
                  {&op::ScaledAttention},
                  std::bind_front(use_group_query_attention, limits),
                  RuleKind::kLowering};
  // The rule runs alone. Beside one that inlines a decided If, it would wrap the same attention for ever.
  return {{.action = move_joins_to_their_attention}, {{rule}, Legality::kDecomposable}};
}

}  // namespace cleave::contrib
