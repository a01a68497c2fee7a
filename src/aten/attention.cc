// Scaled dot-product attention, spelled out. The shared rules fuse it, as they do any exporter's spelling.
#include <cmath>

#include "aten/families.h"

namespace cleave::aten {
namespace {

// Keys or values with one head for each of the query's.
Expr with_shared_heads(Expr x, Expr query) {
  if (x.rank() < 3 || query.rank() < 3 || x.dim(-3) == query.dim(-3) || x.dim(-3) == 1) return x;
  const Expr repeats = floor_divide(query.size(-3), x.size(-3));
  return flatten(expand(unsqueeze(x, -3), spliced(x.sizes(), -3, {x.size(-3), repeats})), -4, -3);
}

Expr as_bias(Expr mask, DType type) {
  return mask.dtype() == DType::kBool ? where(mask, Expr(0).to(type), -HUGE_VAL) : mask.to(type);
}

Exprs attend(const Call& c) {
  if (c.real("dropout_p") != 0) fail("it has dropout; call the model's eval() before exporting it");
  const Expr query = c["query"];
  const Expr key = with_shared_heads(c["key"], query);
  const Expr scale = c.has("scale") ? c["scale"] : 1 / sqrt(query.size(-1));
  Expr scores = matmul(query * scale, transpose(key, -2, -1));
  if (c.flag("is_causal")) {
    scores = scores + as_bias(arange(key.size(-2)) <= unsqueeze(arange(query.size(-2)), 1), query.dtype());
  }
  if (c.has("attn_mask")) scores = scores + as_bias(c["attn_mask"], query.dtype());
  Expr weights = emit(op::Softmax, {scores});
  // A query that may see no key gives zeros.
  if (c.has("attn_mask")) weights = where(is_nan(weights), 0, weights);
  return {matmul(weights, with_shared_heads(c["value"], query))};
}

}  // namespace

Lowerings attention_lowerings() {
  return {
      {"scaled_dot_product_attention _scaled_dot_product_attention_math"
       "(query, key, value, attn_mask?, dropout_p=0, is_causal=False, scale?, enable_gqa?)",
       attend},
      {"_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
       "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention"
       "(query, key, value, dropout_p=0, is_causal=False, attn_mask|attn_bias?, scale?, compute_log_sumexp?, "
       "return_debug_mask?)",
       attend},
  };
}

}  // namespace cleave::aten
