// Reading elements by index or by mask.
#include <algorithm>

#include "aten/families.h"

namespace cleave::aten {
namespace {

Expr as_mask(Expr x) { return x.to(DType::kBool); }

// [rank, count]
Expr nonzero_columns(Expr x) { return emit("NonZero", {as_mask(x.rank() == 0 ? unsqueeze(x, 0) : x)}); }

Exprs nonzero_indices(Expr x) {
  const Expr columns = nonzero_columns(x);
  Exprs indices;
  for (int64_t axis = 0; axis < std::max<int64_t>(x.rank(), 1); ++axis) indices.push_back(take(columns, 0, axis));
  return indices;
}

Expr nonzero(const Call& c) { return slice(transpose(nonzero_columns(c.self()), 0, 1), 1, 0, c.self().rank()); }

Expr index(const Call& c) {
  const Expr x = c.self();
  const AdvancedIndex resolved(x, c.tensors("indices"));
  if (resolved.axes.size() == 1) return take(x, resolved.axes.front(), resolved.indices.front());
  const Expr picked = emit(op::GatherND, {permute(x, resolved.axis_order(x.rank())), stack(resolved.indices, -1)});
  return permute(picked, resolved.result_order(x.rank()));
}

Expr gather(const Call& c) {
  const Expr x = c.self().rank() == 0 ? unsqueeze(c.self(), 0) : c.self();
  const Expr places = c["index"];
  if (places.count().is(0)) return full(places.sizes(), 0, x.dtype());
  return reshape_like(take_along(x, c.integer("dim"), places.rank() == 0 ? unsqueeze(places, 0) : places), places);
}

Expr take_along_dim(const Call& c) {
  if (!c.has("dim")) return take(flatten(c.self()), 0, flatten(c["indices"]));
  const auto widened = [&](Expr x, Expr other) { return expand(x, spliced(other.sizes(), c.axis(), {1})); };
  return take_along(widened(c.self(), c["indices"]), c.axis(), widened(c["indices"], c.self()));
}

Expr masked_select(const Call& c) {
  const Exprs both = broadcast_together({c.self(), c["mask"]});
  return take(flatten(both[0]), 0, nonzero_indices(flatten(both[1])).front());
}

// Counts the boundaries that come before each value.
Expr search_sorted(const Call& c, Expr boundaries, bool right) {
  const Expr values = unsqueeze(c.self(), -1);
  if (boundaries.rank() > 1) boundaries = unsqueeze(boundaries, -2);
  const Expr is_before = right ? ~(boundaries > values) : ~(boundaries >= values);
  return sum(is_before.to(DType::kI64), {-1}).to(c.flag("out_int32") ? DType::kI32 : DType::kI64);
}

}  // namespace

AdvancedIndex::AdvancedIndex(Expr x, const Exprs& entries) {
  int64_t axis = 0;
  for (const Expr entry : entries) {
    if (!entry) {
      ++axis;
      continue;
    }
    const bool is_mask = entry.dtype() == DType::kBool || entry.dtype() == DType::kU8;
    if (is_mask && entry.rank() == 0) fail("a mask of rank 0 is not supported");
    for (const Expr positions : is_mask ? nonzero_indices(entry) : Exprs{entry.to(DType::kI64)}) {
      indices.push_back(positions);
      axes.push_back(axis++);
    }
  }
  if (axes.empty() || axes.back() >= x.rank()) fail("its indices do not fit {}", x.value()->type());
  indices = broadcast_together(indices);
}

Ints AdvancedIndex::axis_order(int64_t rank) const {
  Ints order = axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!contains(axes, axis)) order.push_back(axis);
  }
  return order;
}

// Indexed axes that lie side by side are replaced where they are. Otherwise the indices' shape comes first.
Ints AdvancedIndex::result_order(int64_t rank) const {
  const int64_t index_rank = indices.front().rank();
  Ints order = iota(0, index_rank + rank - std::ssize(axes));
  if (axes.back() - axes.front() + 1 == std::ssize(axes)) {
    std::rotate(order.begin(), order.begin() + index_rank, order.begin() + index_rank + axes.front());
  }
  return order;
}

Lowerings indexing_lowerings() {
  return {
      {"index _unsafe_index(self, *indices)", index},
      {"index_select(self, dim, index)", [](const Call& c) { return take(c.self(), c.axis(), flatten(c["index"])); },
       kAlongAxis},
      {"gather(self, dim, index)", gather},
      {"take(self, index)", [](const Call& c) { return take(flatten(c.self()), 0, c["index"]); }},
      {"take_along_dim(self, indices, dim?)", take_along_dim},
      {"masked_select(self, mask)", masked_select},
      {"nonzero argwhere(self)", nonzero},
      {"nonzero_numpy where.default(self|condition)", [](const Call& c) { return nonzero_indices(c.self()); }},
      {"bucketize(self, boundaries, out_int32=False, right=False)",
       [](const Call& c) { return search_sorted(c, c["boundaries"], c.flag("right")); }},
      {"searchsorted(sorted_sequence, self, out_int32=False, right=False, side?, sorter?)",
       [](const Call& c) {
         return search_sorted(c, c["sorted_sequence"], c.flag("right") || c.text("side") == "right");
       }},
  };
}

}  // namespace cleave::aten
