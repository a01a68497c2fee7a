#include "targets/contrib/transformers.h"

#include <cmath>

#include "ir/model.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"

namespace cleave::contrib {
namespace {

// Attention that gives zeros for wholly masked rows  =>  Where(the row has a key, attention that does not, 0)
// That looks at the mask, which layers share, and not at each layer's weights.
Outcome zero_masked_rows(const Node& root, Patch& patch) {
  if (!root.get(attr::kZeroUndefinedRows) || root.input(kScoreBias) == nullptr || root.input(kScoreKeep) != nullptr)
    return no_match();
  const Expr bias(patch, root.input(kScoreBias));
  if (!bias->has_rank(4) || bias->dim(1) != 1) return decline("whole rows may be masked for some heads only");
  const Expr visible = (bias > -HUGE_VAL).to(bias->dtype());
  const Expr has_key = squeeze(reduce(op::ReduceMax, visible, {3}, true), {1}) > 0;
  const Attributes attributes = root.attributes().with({{attr::kZeroUndefinedRows, false}});
  return patch.replace(root, where(has_key, patch.add(op::ScaledAttention, root.inputs(), attributes), 0));
}

}  // namespace

std::optional<Projection> shared_projection_of(Value* value) {
  const std::optional<Projection> found = as_projection(value);
  return found && value->has_rank(3) && found->product->produced_by(op::MatMul) != nullptr ? found : std::nullopt;
}

std::optional<Projection> projection_of(Value* value) {
  return value->has_one_use() ? shared_projection_of(value) : std::nullopt;
}

Value* add_projection(Patch& patch, const Projection& projection, const std::function<Tensor(const Tensor&)>& change) {
  Value* product = patch.add(op::MatMul, {projection.input, patch.constant(change(projection.weights))});
  return projection.bias ? patch.add(op::Add, {product, patch.constant(change(*projection.bias))}) : product;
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
  Value* query = attention.input(kQuery);
  Value* key = attention.input(kKey);
  if (bias->has_rank(4) && bias->dim(2) == token_count_of(*query) && bias->dim(3) == token_count_of(*key)) return bias;
  const auto tokens = [&](Value* tensor) {
    return patch.add(op::Unsqueeze, {add_token_count(patch, tensor), patch.ints({0})});
  };
  Value* shape = patch.add(op::Concat, {patch.ints({1, 1}), tokens(query), tokens(key)}, {{attr::kAxis, 0}});
  return patch.add(op::Expand, {bias, shape});
}

Rule zero_masked_rows_rule() {
  return {"zero-masked-rows",
          "for a GPU, the mask tells which rows of attention are zeros",
          {&op::ScaledAttention},
          zero_masked_rows,
          RuleKind::kLowering};
}

const Node& add_choice(Patch& patch, const Node& root, Value* condition, const Branch& if_true,
                       const Branch& if_false) {
  NodeSpec spec(op::If, {condition});
  const auto add_branch = [&](const char* name, const Branch& add_outputs) {
    auto branch = std::make_unique<Graph>(root.graph().model(), &root.graph());
    GraphBuilder builder(*branch);
    for (Value* output : add_outputs(builder))
      branch->add_output({format("result{}", branch->outputs().size())}, output);
    for (Node& node : *branch) Graph::set_origins(node, root.origins());
    spec.output_count = branch->outputs().size();
    spec.subgraphs.push_back({name, std::move(branch)});
  };
  add_branch("then_branch", if_true);
  add_branch("else_branch", if_false);
  return patch.add_node(std::move(spec));
}

}  // namespace cleave::contrib
