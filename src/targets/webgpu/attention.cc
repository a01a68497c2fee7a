// Attention becomes MultiHeadAttention, in the sizes for which the provider does not choose flash attention.
#include "ops/attention.h"

#include <algorithm>
#include <array>

#include "ops/expr/tensors.h"
#include "targets/contrib/contrib.h"
#include "targets/contrib/transformers.h"
#include "targets/webgpu/webgpu.h"
#include "tensor/recipes.h"

namespace cleave::webgpu {
namespace {

// The kernels read four numbers at a time.
constexpr int64_t kExtraColumns = 4;

// The last axis, which holds the heads, with zeros after each.
Tensor with_wider_heads(const Tensor& weights, int64_t heads) {
  Ints shape = weights.shape();
  const int64_t size = shape.back() / heads;
  const int64_t rows = weights.count() / size;
  const std::array parts{weights.reshaped({rows, size}), Tensor::filled(weights.dtype(), {rows, kExtraColumns}, 0)};
  shape.back() += heads * kExtraColumns;
  return concatenated(parts, 1).reshaped(shape);
}

// A product whose results lie side by side, and which a Split takes apart if there are several.
struct PackedProjection {
  Projection whole;
  Values pieces;
};

PackedProjection projection_behind(Value* tensor) {
  const Node* split = tensor->produced_by(op::Split);
  const bool is_piece = split != nullptr && tensor->has_rank(3) && split->get(attr::kAxis) == 2;
  const auto whole = contrib::projection_of(is_piece ? split->input(0) : tensor);
  if (!whole || !tensor->has_one_use()) throw_decline("{} has no projection of its own to widen", tensor->type());
  return {*whole, is_piece ? split->outputs() : Values{tensor}};
}

// Returns the new pieces, of which those among `widened` have wider heads.
Values add_widened(Patch& patch, const PackedProjection& projection, const Values& widened, int64_t heads) {
  Ints widths;
  const auto widen = [&](const Tensor& weights) {
    const int64_t axis = weights.rank() - 1;
    std::vector<Tensor> parts;
    widths.clear();
    int64_t begin = 0;
    for (const Value* piece : projection.pieces) {
      if (!piece->dim(2).is_constant()) throw_decline("{} has no fixed width", piece->type());
      const Tensor part = sliced(weights, axis, begin, begin + piece->dim(2).value());
      begin += piece->dim(2).value();
      parts.push_back(std::ranges::count(widened, piece) > 0 ? with_wider_heads(part, heads) : part);
      widths.push_back(parts.back().shape().back());
    }
    return concatenated(parts, axis);
  };
  Value* whole = contrib::add_projection(patch, projection.whole, widen);
  if (widths.size() == 1) return {whole};
  return patch.add_node({op::Split, {whole, patch.ints(widths)}, {{attr::kAxis, 2}}, widths.size()}).outputs();
}

// Without flash attention the kernel saves about four launches, but its products are two or three times slower than
// MatMul's. A launch is taken to cost ten million multiplications. For few queries it has a fast path of its own.
void require_little_work(const Node& attention) {
  constexpr int64_t kUsualTokens = 256;
  constexpr double kMostMultiplications = 1 << 23;
  const auto size_of = [&](Dim size) { return static_cast<double>(size.constant().value_or(kUsualTokens)); };
  const double queries = size_of(attention.output()->dim(1));
  const double work = queries * size_of(token_count_of(*attention.input(kKey))) * size_of(attention.output()->dim(2));
  if (queries > kMostQueries && work > kMostMultiplications) throw_decline("at this size two MatMuls are faster");
}

bool may_become_flash_attention(const Node& attention) {
  return may_use_flash_attention(attention.output()->dim(1),
                                 head_size_of(*attention.input(kKey), attention.get(attr::kKvHeads)),
                                 head_size_of(*attention.input(kValue), attention.get(attr::kKvHeads)));
}

// ScaledAttention(x @ Q, y @ K, v)  =>  the same with columns of zeros after each head of Q and K, which add nothing to
// the scores. Flash attention needs keys and values of one size.
Outcome widen_heads(const Node& root, Patch& patch) {
  if (!may_become_flash_attention(root)) return no_match();
  contrib::require_matching_operands(root);
  require_little_work(root);
  const Values widened{root.input(kQuery), root.input(kKey)};
  std::vector<PackedProjection> projections{projection_behind(widened[0])};
  if (std::ranges::count(projections[0].pieces, widened[1]) == 0) projections.push_back(projection_behind(widened[1]));

  Values inputs = root.inputs();
  for (const PackedProjection& projection : projections) {
    const Values pieces = add_widened(patch, projection, widened, root.get(attr::kHeads));
    for (size_t i = 0; i < pieces.size(); ++i) {
      Value* old_piece = projection.pieces[i];
      if (!old_piece->has_one_use() || std::ranges::count(inputs, old_piece) == 0)
        return decline("other nodes read the projection too");
      std::ranges::replace(inputs, old_piece, pieces[i]);
    }
  }
  return patch.replace(root, patch.add_like(root, inputs).output());
}

// ScaledAttention  =>  MultiHeadAttention
Outcome use_unpacked_attention(const Node& root, Patch& patch) {
  contrib::require_matching_operands(root);
  require_little_work(root);
  Values inputs{root.input(kQuery), root.input(kKey), root.input(kValue)};
  // It would transpose them to and fro.
  if (inputs[kKey]->rank() == 4 || inputs[kValue]->rank() == 4) return decline("the heads are apart already");
  if (inputs[kQuery]->rank() == 4) inputs[kQuery] = add_tokens_first(patch, inputs[kQuery]);
  Value* bias = contrib::add_attention_bias(patch, root);
  if (bias != nullptr && root.get(attr::kZeroUndefinedRows))
    return decline("the kernel does not give zeros for wholly masked rows");
  if (bias != nullptr) inputs.insert(inputs.end(), {nullptr, nullptr, bias});
  const Attributes attributes{{attr::kNumHeads, root.get(attr::kHeads)}, {attr::kScale, root.get(attr::kScale)}};
  const Node& attention =
      contrib::add_contrib(patch, "MultiHeadAttention", inputs, attributes, {root.output()->type()});
  return patch.replace(root, contrib::within(why_not, attention).output());
}

// Attention whose heads share keys  =>  two products in which the queries of those heads are rows of one matrix
// The usual spelling would copy the keys and the values for each head.
Outcome stack_shared_heads(const Node& root, Patch& patch) {
  const int64_t heads = root.get(attr::kHeads);
  const int64_t kv_heads = root.get(attr::kKvHeads);
  if (kv_heads == heads || kv_heads == 1) return no_match();
  const auto in_matrices = [](Expr tensor, int64_t count) { return apply(op::Reshape, tensor, Ints{0, count, -1, 0}); };
  const Expr query = add_heads_first(patch, Expr(patch, root.input(kQuery)) * root.get(attr::kScale), heads);
  const Expr keys = transpose_matrices(add_heads_first(patch, root.input(kKey), kv_heads));
  const Expr weights = add_attention_weights(root, in_matrices(matmul(in_matrices(query, kv_heads), keys), heads));
  const Expr result = matmul(in_matrices(weights, kv_heads), add_heads_first(patch, root.input(kValue), kv_heads));
  return patch.replace(root, add_tokens_first(patch, in_matrices(result, heads)));
}

}  // namespace

Rules head_rules() {
  return {{"widen-heads",
           "for webgpu, queries and keys get four more columns in each head, which keeps them from flash attention",
           {&op::ScaledAttention},
           widen_heads,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

Rules attention_rules() {
  return {contrib::zero_masked_rows_rule(),
          {"use-unpacked-attention",
           "for webgpu, small attention is MultiHeadAttention where that does not choose flash attention",
           {&op::ScaledAttention},
           use_unpacked_attention,
           RuleKind::kLowering},
          {"stack-shared-heads",
           "for webgpu, the heads that share keys are rows of one product",
           {&op::ScaledAttention},
           stack_shared_heads,
           RuleKind::kDecomposition}};
}

}  // namespace cleave::webgpu
