// Operators whose results share memory with their input. Those that are often written through say how.
#include <algorithm>
#include <ranges>

#include "aten/families.h"

namespace cleave::aten {
namespace {

Expr same(const Call& c) { return c.self(); }

Ints inverse_order(const Call& c) {
  Ints order = c.ints("dims");
  for (int64_t& axis : order) axis = normalise_axis(axis, c.self().rank());
  return inverse_permutation(order);
}

Expr swap_axes(const Call& c, Expr x) { return x.rank() == 0 ? x : transpose(x, c.integer("dim0"), c.integer("dim1")); }

Expr reverse_axes(const Call& /*c*/, Expr x) {
  Ints order = iota(0, x.rank());
  std::ranges::reverse(order);
  return permute(x, order);
}

Expr move_axes(const Call& c) {
  const int64_t rank = c.self().rank();
  const Ints sources = c.ints("source");
  const Ints places = c.ints("destination");
  if (sources.size() != places.size()) fail("it has {} sources for {} places", sources.size(), places.size());
  Ints order(rank, -1);
  for (size_t i = 0; i < sources.size(); ++i) order[normalise_axis(places[i], rank)] = normalise_axis(sources[i], rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto gap = std::ranges::find(order, -1);
    if (!contains(order, axis) && gap != order.end()) *gap = axis;
  }
  return permute(c.self(), order);
}

// PyTorch's tracer takes a size that varies to be other than 1.
Expr squeeze_ones(const Call& c) {
  if (c.self().rank() == 0) return c.self();
  Ints axes = c.has("dim") ? normalise_axes(c.ints("dim"), c.self().rank()) : iota(0, c.self().rank());
  std::erase_if(axes, [&](int64_t axis) { return c.self().dim(axis) != 1; });
  return squeeze(c.self(), axes);
}

Expr flatten_axes(const Call& c) {
  return c.self().rank() == 0 ? unsqueeze(c.self(), 0) : flatten(c.self(), c.axis("start_dim"), c.axis("end_dim"));
}

Expr unflatten(const Call& c) {
  Exprs sizes = c.numbers("sizes");
  const Expr others = -product_of(sizes);
  for (Expr& size : sizes) {
    if (size.is(-1)) size = floor_divide(c.self().size(c.axis()), others);
  }
  return reshape(c.self(), spliced(c.self().sizes(), c.axis(), sizes));
}

Expr expand_to(const Call& c) {
  Exprs sizes = c.numbers("size");
  for (Expr& size : sizes) {
    if (size.is(-1)) size = 1;
  }
  return expand(c.self(), sizes);
}

Expr at_least(Expr x, int64_t rank) {
  while (x.rank() < rank) x = unsqueeze(x, x.rank() == 2 ? 2 : 0);
  return x;
}

Expr sliced(const Call& c, Expr x) { return slice(x, c.axis(), c["start"], c["end"], c["step"]); }

// `x` with `part` in place of as many entries from `start` on.
Expr replace_run(Expr x, int64_t axis, Expr start, Expr part) {
  const Expr head = slice(x, axis, 0, start ? start : 0);
  Exprs pieces{head, part.to(x.dtype()), slice(x, axis, head.size(axis) + part.size(axis), {})};
  std::erase_if(pieces, [&](Expr piece) { return piece.dim(axis) == 0; });
  return pieces.empty() ? x : concat(pieces, axis);
}

Expr write_slice(const Call& c, Expr part) {
  if (c["step"].is(1)) return replace_run(c.self(), c.axis(), c["start"], part);
  const Expr places = slice(arange(c.self().size(c.axis())), 0, c["start"], c["end"], c["step"]);
  return scatter_slices(c.self(), c.axis(), places, part);
}

Expr write_selection(const Call& c, Expr part) {
  return replace_run(c.self(), c.axis(), c["index"], unsqueeze(part, c.axis()));
}

Expr narrow(const Call& c) {
  const Expr start = wrapped(Expr::item(c["start"]), c.self().size(c.axis()));
  return slice(c.self(), c.axis(), start, start + c["length"]);
}

// Into as many pieces as the traced call gave, of which the last takes the rest.
Exprs split_evenly(const Call& c, Expr piece) {
  Exprs sizes(std::max<size_t>(c.result_count, 1) - 1, piece);
  sizes.push_back(c.self().size(c.axis()) - piece * std::ssize(sizes));
  return split(c.self(), c.axis(), sizes);
}

Exprs split_by_size(const Call& c) {
  const bool lists_sizes = c.argument("split_size").kind == Argument::Kind::kList;
  return lists_sizes ? split(c.self(), c.axis(), c.numbers("split_size")) : split_evenly(c, c["split_size"]);
}

Exprs chunk(const Call& c) {
  return split_evenly(c, floor_divide(c.self().size(c.axis()) + c["chunks"] - 1, c["chunks"]));
}

Exprs tensor_split(const Call& c, int64_t axis) {
  Exprs bounds = Exprs{0} + c.numbers("sections") + Exprs{Expr()};
  if (c.argument("sections").kind != Argument::Kind::kList && c["sections"].rank() == 0) {
    const Expr total = c.self().size(axis);
    const int64_t count = std::max<int64_t>(static_cast<int64_t>(c.result_count), 1);
    bounds.clear();
    for (int64_t i = 0; i <= count; ++i) {
      bounds.push_back(floor_divide(total, count) * i + minimum(remainder(total, count), i));
    }
  }
  Exprs pieces;
  for (size_t i = 1; i < bounds.size(); ++i) pieces.push_back(slice(c.self(), axis, bounds[i - 1], bounds[i]));
  return pieces;
}

Exprs unbind(const Call& c) {
  Exprs pieces;
  for (size_t i = 0; i < c.result_count; ++i) pieces.push_back(take(c.self(), c.axis(), i));
  return pieces;
}

Expr unfold(const Call& c) {
  if (c.self().rank() == 0) return expand(c.self(), {c["size"]});
  const int64_t axis = c.axis("dimension");
  const Expr count = floor_divide(c.self().size(axis) - c["size"], c["step"]) + 1;
  const Expr windows = unsqueeze(arange(count) * c["step"], 1) + arange(c["size"]);
  return move_axis(take(c.self(), axis, windows), axis + 1, -1);
}

// Strides address memory, so the elements are first put in the order in which PyTorch held them.
Expr strided(const Call& c, Expr x) {
  const std::optional<Strides>& held = c.argument("self").strides;
  if (!held || std::ssize(held->steps) != x.rank()) fail("the strides of its input are not recorded");
  Ints order = iota(0, x.rank());
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return held->steps[a] > held->steps[b]; });
  int64_t dense_step = 1;
  for (const int64_t axis : std::views::reverse(order)) {
    if (held->sizes[axis] > 1 && held->steps[axis] != dense_step) fail("its input has gaps in memory");
    dense_step = product(Ints{dense_step, held->sizes[axis]});
  }

  const Exprs sizes = c.numbers("size");
  const Exprs steps = c.numbers("stride", sizes.size());
  const Expr first = c.has("storage_offset") ? c["storage_offset"] - held->offset : 0;
  Expr last = first;
  Expr index = first.to(DType::kI64);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    index = unsqueeze(index, -1) + arange(sizes[axis]) * steps[axis];
    last = last + (sizes[axis] - 1) * steps[axis];
  }
  if ((first < 0).is(1) || (last >= x.count()).is(1)) fail("it reads memory outside its input");
  return take(flatten(permute(x, order)), 0, index);
}

Expr diagonal_of(const Call& c, Expr x) { return diagonal(x, c.integer("offset"), c.axis("dim1"), c.axis("dim2")); }

Expr scatter_through(const Call& c, Expr (*view)(const Call&, Expr)) {
  return write_through(c.self(), [&](Expr x) { return view(c, x); }, c["src"]);
}

}  // namespace

Expr diagonal(Expr x, int64_t offset, int64_t first_axis, int64_t second_axis) {
  Ints order = iota(0, x.rank());
  std::erase_if(order, [&](int64_t axis) { return axis == first_axis || axis == second_axis; });
  order.insert(order.end(), {first_axis, second_axis});
  const Expr columns = x.size(second_axis);
  const Expr first_row = maximum(-Expr(offset), 0);
  const Expr first_column = maximum(offset, 0);
  const Expr length = maximum(minimum(x.size(first_axis) - first_row, columns - first_column), 0);
  const Expr index = arange(length) * (columns + 1) + (first_row * columns + first_column);
  return take(flatten(permute(x, order), -2, -1), -1, index);
}

Expr write_through(Expr x, const std::function<Expr(Expr)>& view_of, Expr elements) {
  const Expr places = flatten(view_of(positions_like(x)));
  return reshape_like(scatter_along(flatten(x), 0, places, flatten(elements)), x);
}

Lowerings views_lowerings() {
  constexpr uint8_t kReshaping = kView | kKeepsOrder;
  constexpr uint8_t kMayCopy = kViewIfPossible | kKeepsOrder;
  return {
      {"alias detach lift_fresh resolve_conj resolve_neg conj positive real(self)", same, kReshaping},
      {"view.default _unsafe_view(self, size)", [](const Call& c) { return reshape(c.self(), c.numbers("size")); },
       kReshaping},
      {"reshape _reshape_alias(self, shape|size, stride?)",
       [](const Call& c) { return reshape(c.self(), c.numbers("shape")); }, kMayCopy},
      {"view_as reshape_as(self, other)", [](const Call& c) { return reshape_like(c.self(), c["other"]); }, kMayCopy},
      {"flatten ravel(self, start_dim=0, end_dim=-1)", flatten_axes, kMayCopy},
      {"unflatten(self, dim, sizes)", unflatten, kReshaping},
      {"squeeze(self, dim?)", squeeze_ones, kReshaping},
      {"unsqueeze(self, dim)", [](const Call& c) { return unsqueeze(c.self(), c.integer("dim")); }, kReshaping},
      {"atleast_1d.default(self)", [](const Call& c) { return at_least(c.self(), 1); }, kReshaping},
      {"atleast_2d.default(self)", [](const Call& c) { return at_least(c.self(), 2); }, kReshaping},
      {"atleast_3d.default(self)", [](const Call& c) { return at_least(c.self(), 3); }, kReshaping},

      {"permute(self, dims)", [](const Call& c) { return permute(c.self(), c.ints("dims")); }, kView,
       [](const Call& c, Expr view) { return permute(view, inverse_order(c)); }},
      {"transpose swapaxes swapdims(self, dim0|axis0, dim1|axis1)",
       [](const Call& c) { return swap_axes(c, c.self()); }, kView, swap_axes},
      {"t numpy_T matrix_H(self)", [](const Call& c) { return reverse_axes(c, c.self()); }, kView, reverse_axes},
      {"mT mH adjoint(self)", [](const Call& c) { return transpose(c.self(), -2, -1); }, kView | kAlongAxis},
      {"movedim moveaxis(self, source, destination)", move_axes, kView | kAlongAxis},
      {"expand broadcast_to(self, size)", expand_to, kView},
      {"expand_as(self, other)", [](const Call& c) { return expand_like(c.self(), c["other"]); }, kView},

      {"slice(self, dim=0, start?, end?, step=1)", [](const Call& c) { return sliced(c, c.self()); }, kView,
       write_slice},
      {"select(self, dim, index)", [](const Call& c) { return take(c.self(), c.axis(), c["index"]); }, kView,
       write_selection},
      {"narrow(self, dim, start, length)", narrow, kView,
       [](const Call& c, Expr view) { return replace_run(c.self(), c.axis(), c["start"], view); }},
      {"split unsafe_split split_with_sizes unsafe_split_with_sizes(self, split_size|split_sizes, dim=0)",
       split_by_size, kView},
      {"chunk unsafe_chunk(self, chunks, dim=0)", chunk, kView},
      {"tensor_split(self, sections|indices|tensor_indices_or_sections, dim=0)",
       [](const Call& c) { return tensor_split(c, c.axis()); }, kView},
      {"vsplit(self, sections|indices)", [](const Call& c) { return tensor_split(c, 0); }, kView},
      {"hsplit(self, sections|indices)", [](const Call& c) { return tensor_split(c, c.self().rank() > 1 ? 1 : 0); },
       kView},
      {"dsplit(self, sections|indices)", [](const Call& c) { return tensor_split(c, 2); }, kView},
      {"unbind(self, dim=0)", unbind, kView},
      {"unfold(self, dimension, size, step)", unfold, kView},
      {"diagonal(self, offset=0, dim1=0, dim2=1)", [](const Call& c) { return diagonal_of(c, c.self()); }, kView},
      {"as_strided(self, size, stride, storage_offset?)", [](const Call& c) { return strided(c, c.self()); }, kView},

      {"slice_scatter(self, src, dim=0, start?, end?, step=1)", [](const Call& c) { return write_slice(c, c["src"]); }},
      {"select_scatter(self, src, dim, index)", [](const Call& c) { return write_selection(c, c["src"]); }},
      {"diagonal_scatter(self, src, offset=0, dim1=0, dim2=1)",
       [](const Call& c) { return scatter_through(c, diagonal_of); }},
      {"as_strided_scatter(self, src, size, stride, storage_offset?)",
       [](const Call& c) { return scatter_through(c, strided); }},
  };
}

}  // namespace cleave::aten
