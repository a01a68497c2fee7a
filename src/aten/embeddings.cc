// Tables of embeddings, looked up one at a time or in bags.
#include "aten/families.h"

namespace cleave::aten {
namespace {

enum BagMode : uint8_t { kBagSum, kBagMean, kBagMax };

// For each of `count` positions, the last bag that starts at or before it.
Expr bag_of_each(Expr starts, Expr count) {
  const Expr marks = scatter_along(full({count + 1}, 0, DType::kI64), 0, starts, full_like(starts, 1), "add");
  return cumsum(slice(marks, 0, 0, count), 0) - 1;
}

// Every row is scattered into its bag at once. Padding, and rows past the last offset, go to a spare bag at the end.
Exprs embedding_bag(const Call& c, Expr padding) {
  const Expr table = c["weight"];
  const Expr ids = flatten(c["indices"]).to(DType::kI64);
  const Expr starts = c["offsets"].to(DType::kI64);
  const Expr bag_count = starts.size(0) - (c.flag("include_last_offset") ? 1 : 0);
  Expr bags = bag_of_each(starts, ids.size(0));
  if (padding) bags = where(equal(ids, wrapped(padding, table.size(0))), bag_count, bags);
  Expr rows = take(table, 0, ids);
  if (c.has("per_sample_weights")) rows = rows * unsqueeze(flatten(c["per_sample_weights"]), 1);

  const int64_t mode = c.integer("mode");
  if (mode < kBagSum || mode > kBagMax) fail("the mode {} is unknown", mode);
  Expr result = full({bag_count + 1, table.size(1)}, 0, table.dtype());
  // A maximum starts from one of the bag's own rows, and an empty bag stays 0.
  if (mode == kBagMax) result = scatter_slices(result, 0, bags, rows);
  result = scatter_slices(result, 0, bags, rows, mode == kBagMax ? "max" : "add");
  if (mode == kBagMean) {
    const Expr sizes = scatter_along(full({bag_count + 1}, 0, DType::kI64), 0, bags, full_like(bags, 1), "add");
    result = result / unsqueeze(maximum(sizes, 1), 1);
  }
  return {slice(result, 0, 0, bag_count)};
}

}  // namespace

#define BAG \
  "(weight, indices, offsets, scale_grad_by_freq?, mode=0, sparse?, per_sample_weights?, include_last_offset=False, "

Lowerings embeddings_lowerings() {
  return {
      {"embedding(weight, indices, padding_idx?, scale_grad_by_freq?, sparse?)",
       [](const Call& c) { return take(c["weight"], 0, c["indices"]); }},
      {"embedding_bag" BAG "padding_idx?)", [](const Call& c) { return embedding_bag(c, c["padding_idx"]); }},
      // Here -1 means no padding, and not the last row.
      {"_embedding_bag _embedding_bag_forward_only" BAG "padding_idx=-1)",
       [](const Call& c) { return embedding_bag(c, c["padding_idx"].is(-1) ? Expr() : c["padding_idx"]); }},
  };
}

}  // namespace cleave::aten
