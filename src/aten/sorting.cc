// Sorting and selecting by rank. TopK puts the lower index first among equals, so every sort is stable.
#include <cmath>
#include <limits>

#include "aten/families.h"

namespace cleave::aten {
namespace {

Exprs top(Expr x, int64_t axis, Expr count, bool largest) {
  return emit_all(op::TopK, {x, pack({count})}, {{attr::kAxis, axis}, {attr::kLargest, largest}}, 2);
}

// PyTorch ranks NaN above infinity, where TopK leaves it undefined. Doubles have room for that order.
Expr sort_keys(Expr x) {
  if (!is_float(x.dtype())) return x.to(DType::kI64);
  return where(is_nan(x), HUGE_VAL, minimum(x.to(DType::kF64), std::numeric_limits<double>::max()));
}

Exprs sorted(Expr x, int64_t axis, bool descending) {
  if (x.count().is(0)) return {x, full(x.sizes(), 0, DType::kI64)};
  const Expr order = top(sort_keys(x), axis, x.size(axis), descending)[1];
  return {take_along(x, axis, order), order};
}

// Selections are often of large tensors, so their keys stay float32: infinity then ties with the largest finite number.
Exprs top_k(const Call& c) {
  const Expr x = c.self();
  const bool is_narrow_float = is_float(x.dtype()) && x.dtype() != DType::kF64;
  const Expr keys = is_narrow_float
                        ? where(is_nan(x), HUGE_VAL, minimum(x.to(DType::kF32), std::numeric_limits<float>::max()))
                        : sort_keys(x);
  const Expr order = top(keys, c.axis(), c["k"], c.flag("largest"))[1];
  return {take_along(x, c.axis(), order), order};
}

Exprs at_rank(Expr x, int64_t axis, Expr rank, bool keep) {
  Exprs results = sorted(x, axis, false);
  for (Expr& result : results) result = take(result, axis, keep ? pack({rank}) : rank);
  return results;
}

// The lower of two middle elements, or NaN if there is one.
Exprs median(Expr x, int64_t axis, bool keep) {
  Exprs results = at_rank(x, axis, floor_divide(x.size(axis) - 1, 2), keep);
  if (!is_float(x.dtype())) return results;
  const Expr nans = is_nan(x).to(DType::kI32);
  const Expr has_nan = reduce(op::ReduceMax, nans, {axis}, keep) > 0;
  const Expr first_nan = emit(op::ArgMax, {nans}, {{attr::kAxis, axis}, {attr::kKeepdims, keep}});
  return {where(has_nan, std::nan(""), results[0]), where(has_nan, first_nan, results[1])};
}

Exprs unique(const Call& c, Expr x, const Attributes& attributes) {
  const Exprs found = emit_all(op::Unique, {is_float(x.dtype()) ? x : x.to(DType::kI64)}, attributes, 4);
  const Expr inverse = attributes.has(attr::kAxis) ? found[2] : reshape_like(found[2], x);
  return {found[0].to(x.dtype()), c.flag("return_inverse") ? inverse : Expr(),
          c.flag("return_counts") ? found[3] : Expr()};
}

}  // namespace

Lowerings sorting_lowerings() {
  return {
      {"sort(self, dim=-1, descending=False, stable?)",
       [](const Call& c) { return sorted(c.self(), c.axis(), c.flag("descending")); }, kAlongAxis},
      {"argsort(self, dim=-1, descending=False, stable?)",
       [](const Call& c) { return sorted(c.self(), c.axis(), c.flag("descending"))[1]; }, kAlongAxis},
      {"msort(self)", [](const Call& c) { return sorted(c.self(), 0, false)[0]; }, kAlongAxis},
      {"topk(self, k, dim=-1, largest=True, sorted=True)", top_k, kAlongAxis},
      {"kthvalue(self, k, dim=-1, keepdim=False)",
       [](const Call& c) { return at_rank(c.self(), c.axis(), c["k"] - 1, c.flag("keepdim")); }, kAlongAxis},
      {"median.default(self)", [](const Call& c) { return median(flatten(c.self()), 0, false)[0]; }},
      {"median.dim(self, dim, keepdim=False)",
       [](const Call& c) { return median(c.self(), c.axis(), c.flag("keepdim")); }, kAlongAxis},
      {"_unique _unique2(self, sorted=True, return_inverse=False, return_counts=False)",
       [](const Call& c) { return unique(c, c.self(), {}); }},
      {"unique_dim(self, dim, sorted=True, return_inverse=False, return_counts=False)",
       [](const Call& c) { return unique(c, c.self(), {{attr::kAxis, c.axis()}}); }},
  };
}

}  // namespace cleave::aten
