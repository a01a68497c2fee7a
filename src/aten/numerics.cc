#include "aten/numerics.h"

#include <cmath>
#include <numbers>
#include <ranges>

#include "ops/queries.h"

namespace cleave::aten {
namespace {

using std::numbers::pi;

// Beyond this, erfc is 0 even in double precision.
constexpr double kLastErfcArgument = 28;
// erfc(z) / exp(-z * z) is a smooth function of t = 2 / (2 + z), which runs from here to 1.
constexpr double kSmallestT = 2 / (2 + kLastErfcArgument);

// The Chebyshev series of erfc(z) / exp(-z * z) / t, over the range of t.
std::vector<double> scaled_erfc_series(int count) {
  std::vector<double> coefficients(count);
  for (int sample = 0; sample < count; ++sample) {
    const long double angle = std::numbers::pi_v<long double> * (sample + 0.5L) / count;
    const long double t = kSmallestT + (std::cos(angle) + 1) / 2 * (1 - kSmallestT);
    const long double z = 2 / t - 2;
    const long double scaled = std::erfc(z) * std::exp(z * z) / t;
    for (int k = 0; k < count; ++k) coefficients[k] += static_cast<double>(scaled * std::cos(k * angle) * 2 / count);
  }
  return coefficients;
}

// Clenshaw's recurrence, for x from -1 to 1.
Expr sum_chebyshev_series(const std::vector<double>& coefficients, Expr x) {
  const Expr twice = x * 2;
  Expr current = coefficients.back();
  Expr previous = 0.0;
  for (size_t k = coefficients.size() - 2; k > 0; --k) {
    previous = std::exchange(current, twice * current - previous + coefficients[k]);
  }
  return x * current - previous + coefficients.front() / 2;
}

// `count` copies of `fill` come first along the axis.
Expr pad_front(Expr x, int64_t axis, Expr count, Expr fill) {
  const Exprs none(x.rank(), 0);
  return pad(x, spliced(none, axis, {count}), none, fill);
}

// Multiplies each entry by the one `reach` places before it.
Expr multiply_by_earlier(Expr x, int64_t axis, Expr reach) {
  return x * slice(pad_front(x, axis, reach, 1), axis, 0, x.size(axis));
}

// The passes of cumulative_product as a Loop, which carries the products and the reach.
Expr cumulative_product_in_loop(Expr x, int64_t axis) {
  const Expr size = x.size(axis);
  const Expr starts = size > 1;
  Graph& outer = *starts.value()->graph();
  auto body = std::make_unique<Graph>(outer.model(), &outer);
  body->add_input({"iteration"}, {DType::kI64, Shape{}});
  body->add_input({"proceeds"}, {DType::kBool, Shape{}});
  const Expr products = body->add_input({"products"}, {x.dtype(), x.value()->shape()});
  const Expr reach = Expr::item(body->add_input({"reach"}, {DType::kI64, Shape{}}));
  {
    GraphBuilder builder(*body);
    const Recording recording(builder);
    body->add_output({"proceeds"}, (reach * 2 < size).value());
    body->add_output({"products"}, multiply_by_earlier(products, axis, reach).value());
    body->add_output({"reach"}, (reach * 2).value());
  }
  NodeSpec loop(op::Loop, {nullptr, starts.value(), x.value(), Expr(1).value()}, {}, 2);
  loop.subgraphs.push_back({"body", std::move(body)});
  return reshape_like(Recording::builder().add_node(std::move(loop)).output(), x);
}

}  // namespace

Expr has_sign_bit(Expr x) { return (x < 0) | (1 / x < 0); }

// Near 0, exp(x) - 1 would cancel.
Expr expm1(Expr x) {
  x = floating(x);
  const Expr half = emit(op::Tanh, {x * 0.5});
  return where(abs(x) < 1, 2 * half / (1 - half), exp(x) - 1);
}

Expr erfc(Expr x) {
  x = floating(x);
  const bool is_double = x.dtype() == DType::kF64;
  const Expr z = minimum(abs(x.to(is_double ? DType::kF64 : DType::kF32)), kLastErfcArgument);
  const Expr t = 2 / (z + 2);
  const Expr series =
      sum_chebyshev_series(scaled_erfc_series(is_double ? 26 : 12), (t - kSmallestT) * (2 / (1 - kSmallestT)) - 1);
  const Expr tail = exp(-(z * z)) * t * series;
  return where(x < 0, 2 - tail, tail).to(x.dtype());
}

Expr atan2(Expr y, Expr x) {
  const Expr side = where(has_sign_bit(y), -1, Expr(1).to(y.dtype()));
  const Expr slope = where(equal(y, 0) & equal(x, 0), 0, where(is_inf(y) & is_inf(x), 1, abs(y / x)));
  const Expr angle = emit("Atan", {slope});
  return side * where(has_sign_bit(x), pi - angle, angle);
}

// The squares of the operands could overflow or vanish, and that of their ratio cannot.
Expr hypot(Expr a, Expr b) {
  const Expr longer = maximum(abs(a), abs(b));
  const Expr ratio = where(equal(longer, 0), 0, minimum(abs(a), abs(b)) / longer);
  return where(is_inf(a) | is_inf(b), HUGE_VAL, longer * sqrt(ratio * ratio + 1));
}

Expr position_of_extreme(const OpDef& op, Expr x, int64_t axis, bool keep) {
  const Attributes attributes{{attr::kAxis, axis}, {attr::kKeepdims, keep}};
  const Expr position = emit(op, {x.dtype() == DType::kBool ? x.to(DType::kI32) : x}, attributes);
  if (!is_float(x.dtype())) return position;
  const Expr nans = is_nan(x).to(DType::kI32);
  return where(reduce(op::ReduceMax, nans, {axis}, keep) > 0, emit(op::ArgMax, {nans}, attributes), position);
}

Expr integer_sum(Expr x, const Ints& axes, bool keep) {
  for (const int64_t axis : std::views::reverse(axes)) {
    if (x.dim(axis).lower_bound() <= 0) x = pad_front(x, axis, 1, 0);
    x = take(cumsum(x, axis), axis, keep ? pack({-1}) : -1);
  }
  return x;
}

Expr integer_product(Expr x, const Ints& axes, bool keep) {
  for (const int64_t axis : axes) {
    const Expr ones = full(spliced(x.sizes(), axis, {1}), 1, x.dtype());
    x = scatter_along(ones, axis, full(x.sizes(), 0, DType::kI64), x, "mul");
  }
  return keep ? x : squeeze(x, axes);
}

// Each pass reaches twice as far back, so log2(size) passes cover all that comes before an entry.
Expr cumulative_product(Expr x, int64_t axis) {
  const auto size = x.dim(axis).constant();
  if (!size) return cumulative_product_in_loop(x, axis);
  for (int64_t reach = 1; reach < *size && reach < INT64_MAX / 2; reach *= 2) x = multiply_by_earlier(x, axis, reach);
  return x;
}

}  // namespace cleave::aten
