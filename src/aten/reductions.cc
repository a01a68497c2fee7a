// Operators that combine the elements along axes, at once or cumulatively.
#include <algorithm>
#include <cmath>

#include "aten/families.h"
#include "aten/numerics.h"

namespace cleave::aten {
namespace {

// Sums and products of integers are int64, unless a type is asked for.
Expr accumulated(const Call& c) {
  return c.self().to(c.dtype_or(is_float(c.self().dtype()) ? c.self().dtype() : DType::kI64));
}

Expr reduced(const OpDef& op, const Call& c, Expr x) { return reduce(op, x, c.axes(), c.flag("keepdim")); }
Expr count_along(Expr x, const Ints& axes) { return product_of(pick(x.sizes(), axes)); }
Expr count_true(Expr x, const Ints& axes, bool keep) { return sum(x.to(DType::kBool).to(DType::kI64), axes, keep); }

Expr average(Expr x, const Ints& axes, bool keep) {
  return count_along(x, axes).is(0) ? sum(x, axes, keep) * std::nan("") : mean(x, axes, keep);
}

// Here alone an empty list of axes means none.
Expr any_is(const Call& c, bool wanted) {
  const Ints axes = c.has("dim") ? normalise_axes(c.ints("dim"), c.self().rank()) : c.axes();
  const Expr truth = c.self().to(DType::kBool);
  const Expr found = count_true(wanted ? truth : ~truth, axes, c.flag("keepdim")) > 0;
  return (wanted ? found : ~found).to(c.self().dtype() == DType::kU8 ? DType::kU8 : DType::kBool);
}

Expr arg_extreme(const OpDef& op, const Call& c) {
  if (c.has("dim")) return position_of_extreme(op, c.self(), c.axis(), c.flag("keepdim"));
  const Expr position = position_of_extreme(op, flatten(c.self()), 0, false);
  return c.flag("keepdim") ? reshape(position, Exprs(c.self().rank(), 1)) : position;
}

Exprs extreme_with_position(const OpDef& reduction, const OpDef& position, const Call& c) {
  return {reduced(reduction, c, c.self()), arg_extreme(position, c)};
}

Exprs variance_and_mean(const Call& c) {
  const Expr x = c.self();
  const Ints axes = c.axes();
  const Expr correction = c.has("correction") ? c["correction"] : Expr(c.flag("unbiased") ? 1 : 0);
  const Expr centred = x - mean(x, axes, true);
  const Expr count = count_along(x, axes);
  const Expr spread = average(centred * centred, axes, c.flag("keepdim"));
  const Expr variance = correction.is(0) ? spread : spread * (count / maximum(count - correction, 0));
  return {variance, average(x, axes, c.flag("keepdim"))};
}

Exprs deviation_and_mean(const Call& c) {
  const Exprs both = variance_and_mean(c);
  return {sqrt(both[0]), both[1]};
}

Expr log_sum_exp(const Call& c) {
  const Expr x = floating(c.self());
  const Expr largest = reduce(op::ReduceMax, x, c.axes(), true);
  const Expr shift = where(is_inf(largest), 0, largest);
  const Expr result = log(sum(exp(x - shift), c.axes(), true)) + shift;
  return c.flag("keepdim") ? result : squeeze(result, c.axes());
}

Expr norm(const Call& c) {
  const double order = c.has("ord") ? c.real("ord") : 2;
  return vector_norm(c.self().to(c.dtype_or(c.self().dtype())), order, c.axes(), c.flag("keepdim"));
}

// Of matrices, only the Frobenius norm is that of a vector.
Expr linalg_norm(const Call& c) {
  const bool is_frobenius = !c.has("ord") || c.text("ord") == "fro";
  if (!is_frobenius && (c.axes().size() != 1 || !c.text("ord").empty())) fail("matrix norms are not supported");
  const Expr x = c.self().to(c.dtype_or(c.self().dtype()));
  return vector_norm(x, is_frobenius ? 2 : c.real("ord"), c.axes(), c.flag("keepdim"));
}

// Each pass combines every entry with the one twice as far back, so log2(size) passes cover all before it.
Exprs scan(Exprs state, int64_t axis, const std::function<Exprs(const Exprs&, const Exprs&)>& combine) {
  const int64_t size = state.front().fixed_size(axis);
  for (int64_t reach = 1; reach < size && reach < INT64_MAX / 2; reach *= 2) {
    Exprs earlier;
    Exprs later;
    for (const Expr x : state) {
      earlier.push_back(slice(x, axis, 0, -reach));
      later.push_back(slice(x, axis, reach, {}));
    }
    const Exprs combined = combine(earlier, later);
    for (size_t i = 0; i < state.size(); ++i) state[i] = concat({slice(state[i], axis, 0, reach), combined[i]}, axis);
  }
  return state;
}

Exprs cumulative_extreme(const Call& c, bool largest) {
  const Expr x = c.self();
  const Expr positions = expand_like(along(arange(x.size(c.axis())), c.axis(), x.rank()), x);
  return scan({x, positions}, c.axis(), [&](const Exprs& a, const Exprs& b) {
    const Expr later_wins = is_nan(b[0]) | (largest ? b[0] >= a[0] : b[0] <= a[0]);
    return Exprs{where(later_wins, b[0], a[0]), where(later_wins, b[1], a[1])};
  });
}

Expr difference(const Call& c) {
  constexpr int64_t kHighestOrder = 1024;
  if (c.integer("n") > kHighestOrder) fail("its order is above {}", kHighestOrder);
  if (c.integer("n") == 0) return c.self();
  Exprs parts{c["prepend"], c.self(), c["append"]};
  std::erase_if(parts, [](Expr part) { return !part; });
  Expr x = concat(parts, c.axis());
  for (int64_t i = 0; i < c.integer("n"); ++i) {
    const Expr later = slice(x, c.axis(), 1, {});
    const Expr earlier = slice(x, c.axis(), 0, -1);
    x = x.dtype() == DType::kBool ? later ^ earlier : later - earlier;
  }
  return x;
}

Expr sum_without_nan(const Call& c) {
  const Expr x = is_float(c.self().dtype()) ? where(is_nan(c.self()), 0, c.self()) : c.self();
  return reduced(op::ReduceSum, c, accumulated(c.with_self(x)));
}

Expr trace(const Call& c) {
  const Expr entries = diagonal(c.self(), 0, 0, 1);
  return sum(is_float(entries.dtype()) ? entries : entries.to(DType::kI64), {0});
}

}  // namespace

Expr vector_norm(Expr x, double order, const Ints& axes, bool keep) {
  if (order == 2 && !axes.empty()) return reduce(op::ReduceL2, x, axes, keep);
  if (order == 0) return count_true(x, axes, keep).to(x.dtype());
  if (std::isinf(order)) return reduce(order > 0 ? op::ReduceMax : op::ReduceMin, abs(x), axes, keep);
  return order == 1 ? sum(abs(x), axes, keep) : power(sum(power(abs(x), order), axes, keep), 1 / order);
}

Lowerings reductions_lowerings() {
  return {
      {"sum(self, dim?, keepdim=False, dtype?)",
       [](const Call& c) { return reduced(op::ReduceSum, c, accumulated(c)); }, kAlongAxis},
      {"nansum(self, dim?, keepdim=False, dtype?)", sum_without_nan, kAlongAxis},
      {"prod(self, dim?, keepdim=False, dtype?)",
       [](const Call& c) { return reduced(op::ReduceProd, c, accumulated(c)); }, kAlongAxis},
      {"mean(self, dim?, keepdim=False, dtype?)",
       [](const Call& c) { return average(accumulated(c), c.axes(), c.flag("keepdim")); }, kAlongAxis},
      {"nanmean(self, dim?, keepdim=False, dtype?)",
       [](const Call& c) { return sum_without_nan(c) / count_true(~is_nan(c.self()), c.axes(), c.flag("keepdim")); },
       kAlongAxis},
      {"amax max.default(self, dim?, keepdim=False)", [](const Call& c) { return reduced(op::ReduceMax, c, c.self()); },
       kAlongAxis},
      {"amin min.default(self, dim?, keepdim=False)", [](const Call& c) { return reduced(op::ReduceMin, c, c.self()); },
       kAlongAxis},
      {"aminmax(self, dim?, keepdim=False)",
       [](const Call& c) { return Exprs{reduced(op::ReduceMin, c, c.self()), reduced(op::ReduceMax, c, c.self())}; },
       kAlongAxis},
      {"max.dim(self, dim, keepdim=False)",
       [](const Call& c) { return extreme_with_position(op::ReduceMax, op::ArgMax, c); }, kAlongAxis},
      {"min.dim(self, dim, keepdim=False)",
       [](const Call& c) { return extreme_with_position(op::ReduceMin, op::ArgMin, c); }, kAlongAxis},
      {"argmax(self, dim?, keepdim=False)", [](const Call& c) { return arg_extreme(op::ArgMax, c); }, kAlongAxis},
      {"argmin(self, dim?, keepdim=False)", [](const Call& c) { return arg_extreme(op::ArgMin, c); }, kAlongAxis},
      {"any(self, dim?, keepdim=False)", [](const Call& c) { return any_is(c, true); }, kAlongAxis},
      {"all(self, dim?, keepdim=False)", [](const Call& c) { return any_is(c, false); }, kAlongAxis},
      {"count_nonzero(self, dim?)", [](const Call& c) { return count_true(c.self(), c.axes(), false); }, kAlongAxis},
      {"var(self, dim?, unbiased=True, keepdim=False, correction?)",
       [](const Call& c) { return variance_and_mean(c).front(); }, kAlongAxis},
      {"std(self, dim?, unbiased=True, keepdim=False, correction?)",
       [](const Call& c) { return deviation_and_mean(c).front(); }, kAlongAxis},
      {"var_mean(self, dim?, unbiased=True, keepdim=False, correction?)", variance_and_mean, kAlongAxis},
      {"std_mean(self, dim?, unbiased=True, keepdim=False, correction?)", deviation_and_mean, kAlongAxis},
      {"logsumexp special_logsumexp(self, dim, keepdim=False)", log_sum_exp, kAlongAxis},
      {"linalg_vector_norm norm(self, ord|p?, dim?, keepdim=False, dtype?)", norm, kAlongAxis},
      {"linalg_norm frobenius_norm(self, ord?, dim?, keepdim=False, dtype?)", linalg_norm, kAlongAxis},
      {"trace(self)", trace},

      {"cumsum(self, dim, dtype?)", [](const Call& c) { return cumsum(accumulated(c), c.axis()); }, kAlongAxis},
      {"cumprod(self, dim, dtype?)", [](const Call& c) { return cumulative_product(accumulated(c), c.axis()); },
       kAlongAxis},
      {"cummax(self, dim)", [](const Call& c) { return cumulative_extreme(c, true); }, kAlongAxis},
      {"cummin(self, dim)", [](const Call& c) { return cumulative_extreme(c, false); }, kAlongAxis},
      {"diff(self, n=1, dim=-1, prepend?, append?)", difference},
  };
}

}  // namespace cleave::aten
