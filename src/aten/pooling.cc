// Pooling over 1 to 3 axes, with fixed or adaptive windows.
#include <algorithm>

#include "aten/families.h"
#include "aten/numerics.h"

namespace cleave::aten {
namespace {

Ints on_both_sides(Ints pads) {
  pads.resize(2 * pads.size());
  std::copy_n(pads.begin(), pads.size() / 2, pads.begin() + std::ssize(pads) / 2);
  return pads;
}

Attributes window_of(const Call& c, int64_t rank) {
  const Ints kernel = c.ints("kernel_size", rank);
  return {{attr::kKernelShape, kernel},
          {attr::kStrides, c.numbers("stride").empty() ? kernel : c.ints("stride", rank)},
          {attr::kPads, on_both_sides(c.ints("padding", rank))},
          {attr::kCeilMode, c.flag("ceil_mode")}};
}

Expr plane_size(Expr x) { return product_of(x.sizes(2, x.rank())); }

// ONNX counts indices through the whole tensor, and PyTorch within each plane. A window's last NaN wins.
Expr places_of_maxima(Expr x, const Attributes& window) {
  const Expr places = remainder(emit_all(op::MaxPool, {x}, window, 2)[1], plane_size(x));
  const Expr plane = reshape(arange(plane_size(x)).to(DType::kF64), x.sizes(2, x.rank()));
  const Expr last_nan = emit(op::MaxPool, {where(is_nan(x), plane, -1)}, window).to(DType::kI64);
  return where(last_nan < 0, places, last_nan);
}

template <int64_t kRank, bool kWithIndices>
Exprs max_pool(const Call& c) {
  const Attributes window = window_of(c, kRank).with({{attr::kDilations, c.ints("dilation", kRank)}});
  return batched(c.self(), kRank, [&](Expr x) {
    const Expr values = is_float(x.dtype()) ? x : x.to(DType::kF64);
    // Apart from the indices, so that a pool whose indices nobody reads stays a plain one.
    Exprs results{emit(op::MaxPool, {values}, window).to(x.dtype())};
    if (kWithIndices) results.push_back(places_of_maxima(values, window));
    return results;
  });
}

Expr average_pool(const Call& c, Expr x) {
  if (!is_float(x.dtype())) fail("only floats can be averaged");
  const int64_t rank = x.rank() - 2;
  Attributes window = window_of(c, rank);
  const bool counts_pads = c.flag("count_include_pad") && !all_equal_to(window.get(attr::kPads), 0);
  const Expr plain = emit(op::AveragePool, {x}, window.with({{attr::kCountIncludePad, counts_pads}}));
  if (!c.has("divisor_override") && !(counts_pads && c.flag("ceil_mode"))) return plain;

  // Runtimes disagree on the divisor of a window that overhangs the padding, so the padding is made explicit.
  const Exprs padding = c.numbers("padding", rank);
  Expr y = pad(x, padding, padding);
  window.erase(attr::kPads);
  if (c.has("divisor_override")) y = pad(y, Exprs(rank, 0), literals(window.get(attr::kStrides)));
  y = emit(op::AveragePool, {y}, window);
  for (int64_t axis = 2; axis < x.rank(); ++axis) y = slice(y, axis, 0, plain.size(axis));
  return c.has("divisor_override") ? y * (product(window.get(attr::kKernelShape)) / c["divisor_override"]) : y;
}

template <int64_t kRank>
Exprs avg_pool(const Call& c) {
  return batched(c.self(), kRank, [&](Expr x) { return Exprs{average_pool(c, x)}; });
}

// Where each adaptive window begins, and where it ends.
Exprs window_bounds(Expr size, Expr count) {
  const Expr scaled = arange(count) * size;
  return {floor_divide(scaled, count), floor_divide(scaled + size + count - 1, count)};
}

// The window of an ordinary pool that gives these sizes, if there is one.
std::optional<Attributes> even_window(Expr x, const Exprs& sizes) {
  Ints kernel;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const auto from = x.dim(axis).constant();
    const auto to = sizes[axis - 2].known_integer();
    if (!from || !to || *to < 1 || *from % *to != 0) return std::nullopt;
    kernel.push_back(*from / *to);
  }
  return Attributes{{attr::kKernelShape, kernel}, {attr::kStrides, kernel}};
}

bool is_global(const Exprs& sizes) {
  return std::ranges::all_of(sizes, [](Expr size) { return size.is(1); });
}

Expr adaptive_average(Expr x, const Exprs& sizes) {
  if (is_global(sizes)) return emit(op::GlobalAveragePool, {x});
  if (const auto window = even_window(x, sizes)) return emit(op::AveragePool, {x}, *window);
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    if (sizes[axis - 2].symbolic() == x.dim(axis)) continue;
    const Exprs bounds = window_bounds(x.size(axis), sizes[axis - 2]);
    const Expr source = unsqueeze(arange(x.size(axis)), 1);
    const Expr is_inside = (source >= bounds[0]) & (source < bounds[1]);
    x = mix_axis(x, axis, is_inside.to(x.dtype()) / (bounds[1] - bounds[0]));
  }
  return x;
}

// From the last axis back, so that the first of equal maxima wins. A short window repeats its last element.
Exprs adaptive_maximum(Expr x, const Exprs& sizes) {
  Expr values = x;
  Expr places = remainder(positions_like(x), plane_size(x));
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const Expr count = sizes[axis - 2];
    const Exprs bounds = window_bounds(x.size(axis), count);
    const Expr widest = floor_divide(x.size(axis) + count - 1, count) + 1;
    const Expr windows = minimum(unsqueeze(bounds[0], 1) + arange(widest), unsqueeze(bounds[1] - 1, 1));
    const Expr candidates = take(values, axis, windows);
    const Expr best = position_of_extreme(op::ArgMax, candidates, axis + 1, true);
    values = reduce(op::ReduceMax, candidates, {axis + 1});
    places = squeeze(take_along(take(places, axis, windows), axis + 1, best), {axis + 1});
  }
  if (is_global(sizes)) return {emit(op::GlobalMaxPool, {x}), places};
  const auto window = even_window(x, sizes);
  return {window ? emit(op::MaxPool, {x}, *window) : values, places};
}

template <int64_t kRank>
Exprs adaptive_avg_pool(const Call& c) {
  return batched(c.self(), kRank, [&](Expr x) { return Exprs{adaptive_average(x, c.numbers("output_size", kRank))}; });
}

template <int64_t kRank>
Exprs adaptive_max_pool(const Call& c) {
  return batched(c.self(), kRank, [&](Expr x) { return adaptive_maximum(x, c.numbers("output_size", kRank)); });
}

template <int64_t kRank>
Expr max_unpool(const Call& c) {
  const Exprs sizes = c.numbers("output_size", kRank);
  const Expr values = flatten(c.self(), -kRank, -1);
  const Exprs planes = values.sizes(0, values.rank() - 1);
  const Expr blank = full(planes + Exprs{product_of(sizes)}, 0, values.dtype());
  return reshape(scatter_along(blank, -1, flatten(c["indices"], -kRank, -1), values), planes + sizes);
}

}  // namespace

#define MAX_POOL "(self, kernel_size, stride=[], padding=0, dilation=1, ceil_mode=False)"
#define AVG_POOL "(self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True, divisor_override?)"

Lowerings pooling_lowerings() {
  return {
      {"max_pool1d" MAX_POOL, max_pool<1, false>},
      {"max_pool2d" MAX_POOL, max_pool<2, false>},
      {"max_pool3d" MAX_POOL, max_pool<3, false>},
      {"max_pool1d_with_indices" MAX_POOL, max_pool<1, true>},
      {"max_pool2d_with_indices" MAX_POOL, max_pool<2, true>},
      {"max_pool3d_with_indices" MAX_POOL, max_pool<3, true>},
      {"avg_pool1d" AVG_POOL, avg_pool<1>},
      {"avg_pool2d" AVG_POOL, avg_pool<2>},
      {"avg_pool3d" AVG_POOL, avg_pool<3>},
      {"adaptive_avg_pool1d(self, output_size)", adaptive_avg_pool<1>},
      {"adaptive_avg_pool2d _adaptive_avg_pool2d(self, output_size)", adaptive_avg_pool<2>},
      {"adaptive_avg_pool3d _adaptive_avg_pool3d(self, output_size)", adaptive_avg_pool<3>},
      {"adaptive_max_pool1d(self, output_size)", adaptive_max_pool<1>},
      {"adaptive_max_pool2d(self, output_size)", adaptive_max_pool<2>},
      {"adaptive_max_pool3d(self, output_size)", adaptive_max_pool<3>},
      {"max_unpool2d(self, indices, output_size)", max_unpool<2>},
      {"max_unpool3d(self, indices, output_size, stride, padding)", max_unpool<3>},
  };
}

}  // namespace cleave::aten
