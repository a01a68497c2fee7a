// Writing elements by index or by mask.
#include <algorithm>

#include "aten/families.h"

namespace cleave::aten {
namespace {

// x[mask] = number needs no list of positions, so its shapes stay fixed.
Expr put_by_mask(const Call& c) {
  const Exprs entries = c.tensors("indices");
  const Expr mask = entries.back();
  const bool is_lone_mask = mask && mask.dtype() == DType::kBool &&
                            std::ranges::count_if(entries, [](Expr entry) { return static_cast<bool>(entry); }) == 1;
  if (!is_lone_mask || !c["values"].count().is(1)) return {};
  const Expr x = c.self();
  Expr spread = mask;
  while (spread.rank() + std::ssize(entries) - 1 < x.rank()) spread = unsqueeze(spread, -1);
  const Expr value = reshape(c["values"], {}).to(x.dtype());
  return where(spread, c.flag("accumulate") ? x + value : value, x);
}

Expr index_put(const Call& c) {
  if (const Expr result = put_by_mask(c)) return result;
  const Expr x = c.self();
  const AdvancedIndex resolved(x, c.tensors("indices"));
  const auto indexed = std::ssize(resolved.axes);
  const Ints axis_order = resolved.axis_order(x.rank());
  const Expr moved = permute(x, axis_order);

  const Ints result_order = resolved.result_order(x.rank());
  const Exprs sizes = resolved.indices.front().sizes() + moved.sizes(indexed, x.rank());
  Expr values = c["values"].to(x.dtype());
  while (values.rank() > std::ssize(sizes)) values = squeeze(values, {0});
  values = permute(expand(values, pick(sizes, result_order)), inverse_permutation(result_order));
  if (!c.flag("accumulate")) {
    return permute(emit(op::ScatterND, {moved, stack(resolved.indices, -1), values}), inverse_permutation(axis_order));
  }

  Expr row = 0;
  for (int64_t i = 0; i < indexed; ++i) row = row * moved.size(i) + wrapped(resolved.indices[i], moved.size(i));
  const Expr rows = reshape(values, Exprs{row.count()} + moved.sizes(indexed, x.rank()));
  const Expr added = scatter_slices(flatten(moved, 0, indexed - 1), 0, flatten(row), rows, "add");
  return permute(reshape_like(added, moved), inverse_permutation(axis_order));
}

Expr masked_scatter(const Call& c) {
  const Exprs both = broadcast_together({c.self(), c["mask"].to(DType::kBool)});
  // Entry 0 is read where nothing has been set yet, which also serves an empty source.
  const Expr source = concat({full({1}, 0, c.self().dtype()), flatten(c["source"])}, 0);
  const Expr taken = take(source, 0, cumsum(flatten(both[1]).to(DType::kI64), 0));
  return where(both[1], reshape_like(taken, both[0]), both[0]);
}

Expr at_least_vector(Expr x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

// The source may be a number, or larger than the index.
Expr source_for(Expr index, Expr source, DType type) {
  source = source.to(type);
  if (source.rank() == 0) return expand_like(source, index);
  for (int64_t axis = 0; axis < index.rank(); ++axis) source = slice(source, axis, 0, index.size(axis));
  return source;
}

std::string_view onnx_reduction(const std::string& name) {
  if (name.empty()) return "";
  if (name == "add" || name == "sum" || name == "mean") return "add";
  if (name == "multiply" || name == "prod") return "mul";
  if (name != "amax" && name != "amin") fail("the reduction \"{}\" is unknown", name);
  return name == "amax" ? "max" : "min";
}

Expr scatter_reducing(Expr x, int64_t axis, Expr index, Expr source, const std::string& name, bool include_self) {
  const std::string_view reduction = onnx_reduction(name);
  Expr start = x;
  if (!include_self) {
    // Any one of an element's sources is a neutral start for a maximum or a minimum.
    const bool is_extreme = reduction == "max" || reduction == "min";
    start = scatter_along(x, axis, index, is_extreme ? source : full_like(source, reduction == "mul" ? 1 : 0));
  }
  const Expr result = scatter_along(start, axis, index, source, reduction);
  if (name != "mean") return result;
  const Expr counts = scatter_along(full_like(x, include_self), axis, index, full_like(source, 1), "add");
  return is_float(x.dtype()) ? result / maximum(counts, 1) : floor_divide(result, maximum(counts, 1));
}

Expr scatter(const Call& c, const std::string& reduction, bool include_self = true) {
  if (c["index"].count().is(0)) return c.self();
  const Expr index = at_least_vector(c["index"]);
  const Expr source = source_for(index, c["src"], c.self().dtype());
  return scatter_reducing(c.self(), c.axis(), index, source, reduction, include_self);
}

Expr scatter_rows(const Call& c, Expr source, const std::string& reduction, bool include_self = true) {
  source = at_least_vector(source.to(c.self().dtype()));
  const Expr index = expand_like(along(flatten(c["index"]), c.axis(), c.self().rank()), source);
  return scatter_reducing(c.self(), c.axis(), index, source, reduction, include_self);
}

Expr index_fill(const Call& c) {
  const Exprs sizes = spliced(c.self().sizes(), c.axis(), {c["index"].count()});
  return scatter_rows(c, full(sizes, c["value"], c.self().dtype()), "");
}

Expr put(const Call& c) {
  const std::string_view reduction = c.flag("accumulate") ? "add" : "";
  const Expr result = scatter_along(flatten(c.self()), 0, flatten(c["index"]), flatten(c["source"]), reduction);
  return reshape_like(result, c.self());
}

Expr bincount(const Call& c) {
  const Expr bins = c.self().to(DType::kI64);
  const Expr largest = reduce(op::ReduceMax, pad(bins, {1}, {0}, -1), {0});
  const Expr count = maximum(Expr::item(largest) + 1, c["minlength"]);
  Expr weights = c.has("weights") ? c["weights"] : full_like(bins, 1);
  if (c.has("weights") && weights.dtype() != DType::kF32) weights = weights.to(DType::kF64);
  return scatter_along(full({count}, 0, weights.dtype()), 0, bins, weights, "add");
}

}  // namespace

Lowerings scattering_lowerings() {
  return {
      {"index_put _unsafe_index_put(self, *indices, values, accumulate=False)", index_put},
      {"masked_scatter(self, mask, source)", masked_scatter},
      {"scatter(self, dim, index, src|value, reduce?)", [](const Call& c) { return scatter(c, c.text("reduce")); },
       kAlongAxis},
      {"scatter_add(self, dim, index, src)", [](const Call& c) { return scatter(c, "add"); }, kAlongAxis},
      {"scatter_reduce(self, dim, index, src, reduce, include_self=True)",
       [](const Call& c) { return scatter(c, c.text("reduce"), c.flag("include_self")); }, kAlongAxis},
      {"index_add(self, dim, index, source, alpha=1)",
       [](const Call& c) { return scatter_rows(c, c["source"] * c["alpha"], "add"); }, kAlongAxis},
      {"index_copy(self, dim, index, source)", [](const Call& c) { return scatter_rows(c, c["source"], ""); },
       kAlongAxis},
      {"index_reduce(self, dim, index, source, reduce, include_self=True)",
       [](const Call& c) { return scatter_rows(c, c["source"], c.text("reduce"), c.flag("include_self")); },
       kAlongAxis},
      {"index_fill(self, dim, index, value)", index_fill, kAlongAxis},
      {"put(self, index, source, accumulate=False)", put},
      {"bincount(self, weights?, minlength=0)", bincount},
  };
}

}  // namespace cleave::aten
