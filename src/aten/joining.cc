// Operators that join, repeat, pad or reorder tensors.
#include <algorithm>

#include "aten/families.h"

namespace cleave::aten {
namespace {

// For compatibility, PyTorch skips a tensor of shape [0] whatever the others' rank.
Expr cat(const Call& c) {
  const Exprs all = promoted(c.tensors("tensors"));
  Exprs parts = all;
  std::erase_if(parts, [](Expr part) { return part.rank() == 1 && part.dim(0) == 0; });
  return parts.empty() ? all.front() : concat(parts, c.integer("dim"));
}

// `new_axes[r]` is where a part of rank r gains an axis.
Expr stack_raised(const Call& c, const Ints& new_axes, int64_t axis) {
  Exprs parts = c.tensors("tensors");
  for (Expr& part : parts) {
    while (part.rank() < std::ssize(new_axes)) part = unsqueeze(part, new_axes[part.rank()]);
  }
  return concat(parts, std::min(axis, parts.front().rank() - 1));
}

Expr tile(Expr x, Exprs repeats) {
  while (x.rank() < std::ssize(repeats)) x = unsqueeze(x, 0);
  repeats = Exprs(x.rank() - repeats.size(), 1) + repeats;
  return repeats.empty() ? x : emit(op::Tile, {x, pack(repeats)});
}

// [2,0,1] gives [0,0,2]: the running count of the runs that have ended.
Expr run_indices(Expr lengths) {
  lengths = lengths.to(DType::kI64);
  const Expr total = Expr::item(sum(lengths, {0}));
  const Expr ends = cumsum(lengths, 0);
  const Expr marks = scatter_along(full({total + 1}, 0, DType::kI64), 0, ends, full_like(ends, 1), "add");
  return cumsum(slice(marks, 0, 0, -1), 0);
}

Expr repeat_interleave(const Call& c) {
  const Expr x = c.has("dim") ? c.self() : flatten(c.self());
  const int64_t axis = c.has("dim") ? c.axis() : 0;
  if (!c["repeats"].count().is(1)) return take(x, axis, run_indices(c["repeats"]));
  const Expr repeats = Expr::item(c["repeats"]);
  const Expr spread = expand(unsqueeze(x, axis + 1), spliced(Exprs(x.rank(), 1), axis, {1, repeats}));
  return flatten(spread, axis, axis + 1);
}

Expr flip(Expr x, const Ints& axes) {
  if (axes.empty()) return x;
  const auto for_each_axis = [&](int64_t entry) { return pack(Exprs(axes.size(), entry)); };
  const Expr listed = pack(literals(normalise_axes(axes, x.rank())));
  return emit(op::Slice, {x, for_each_axis(-1), for_each_axis(INT64_MIN), listed, for_each_axis(-1)});
}

Expr roll_axis(Expr x, int64_t axis, Expr shift) {
  // A fixed shift on a varying size may be longer than the axis.
  const Expr cut = remainder(-shift, maximum(x.size(axis), 1));
  if (cut.is(0)) return x;
  return reshape_like(concat({slice(x, axis, cut, {}), slice(x, axis, 0, cut)}, axis), x);
}

Expr roll(const Call& c) {
  const Ints axes = c.ints("dims");
  if (axes.empty()) return reshape_like(roll_axis(flatten(c.self()), 0, c["shifts"]), c.self());
  const Exprs shifts = c.numbers("shifts", axes.size());
  Expr x = c.self();
  for (size_t i = 0; i < axes.size(); ++i) x = roll_axis(x, axes[i], shifts[i]);
  return x;
}

Expr rotate(const Call& c) {
  const Ints axes = c.has("dims") ? c.ints("dims", 2) : Ints{0, 1};
  Expr x = c.self();
  for (int64_t turn = 0; turn < (c.integer("k") % 4 + 4) % 4; ++turn)
    x = transpose(flip(x, {axes[1]}), axes[0], axes[1]);
  return x;
}

// PyTorch lists a pair of amounts for each axis, from the last axis back.
Expr pad_by_mode(const Call& c, std::string_view mode, Expr fill = 0) {
  const Exprs amounts = c.numbers("pad");
  Expr x = c.self();
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.rank()) fail("it has {} amounts", amounts.size());
  Exprs before(x.rank(), 0);
  Exprs after(x.rank(), 0);
  for (size_t i = 0; i < amounts.size(); i += 2) {
    before[x.rank() - 1 - i / 2] = amounts[i];
    after[x.rank() - 1 - i / 2] = amounts[i + 1];
  }
  if (mode == "constant") return pad(x, before, after, fill);

  const auto may_crop = [](Expr amount) { return amount.symbolic().lower_bound() < 0; };
  if (mode != "circular" && std::ranges::none_of(amounts, may_crop)) {
    return emit(op::Pad, {x, pack(before + after)}, {{attr::kMode, mode == "reflect" ? "reflect" : "edge"}});
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis].is(0) && after[axis].is(0)) continue;
    if (mode == "circular") {
      x = slice(x, axis, maximum(-before[axis], 0), x.size(axis) + minimum(after[axis], 0));
      before[axis] = maximum(before[axis], 0);
      after[axis] = maximum(after[axis], 0);
    }
    const Expr last = x.size(axis) - 1;
    const Expr index = arange(x.size(axis) + before[axis] + after[axis]) - before[axis];
    if (mode == "circular") x = take(x, axis, remainder(index, last + 1));
    if (mode == "reflect") x = take(x, axis, last - abs(last - abs(index)));
    if (mode == "replicate") x = take(x, axis, clamp(index, 0, last));
  }
  return x;
}

Expr pad_any(const Call& c) {
  const std::string& mode = c.text("mode");
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail("the mode \"{}\" is unknown", mode);
  }
  return pad_by_mode(c, mode, c.has("value") ? c["value"] : 0);
}

Expr triangle(const Call& c, bool upper) {
  const Expr x = c.self();
  // Trilu has kernels for few types.
  if (x.dtype() == DType::kI32 || bit_width(x.dtype()) < 32) {
    const Expr offsets = arange(x.size(-1)) - unsqueeze(arange(x.size(-2)), 1);
    return where(upper ? offsets >= c["diagonal"] : offsets <= c["diagonal"], x, false);
  }
  return emit(op::Trilu, {x, c["diagonal"].to(DType::kI64)}, {{attr::kUpper, upper}});
}

Expr embed_diagonal(Expr x, int64_t offset, int64_t first_axis, int64_t second_axis) {
  const int64_t rank = x.rank() + 1;
  first_axis = normalise_axis(first_axis, rank);
  second_axis = normalise_axis(second_axis, rank);
  Exprs sizes = x.sizes(0, x.rank() - 1);
  const Expr side = x.size(-1) + abs(Expr(offset));
  for (const int64_t axis : normalise_axes({first_axis, second_axis}, rank)) {
    sizes.insert(sizes.begin() + std::min(axis, std::ssize(sizes)), side);
  }
  const auto view = [&](Expr whole) { return diagonal(whole, offset, first_axis, second_axis); };
  return write_through(full(sizes, 0, x.dtype()), view, x);
}

Expr diag(const Call& c) {
  const int64_t offset = c.integer("diagonal");
  return c.self().rank() == 1 ? embed_diagonal(c.self(), offset, 0, 1) : diagonal(c.self(), offset, 0, 1);
}

Expr pixel_shuffle(const Call& c) {
  const Expr x = c.self();
  if (!is_float(x.dtype())) {
    const Expr block = c["upscale_factor"];
    const Expr tiles = reshape(x, {-1, block, block, x.size(-2), x.size(-1)});
    const Exprs image{floor_divide(x.size(-3), block * block), x.size(-2) * block, x.size(-1) * block};
    return reshape(permute(tiles, {0, 3, 1, 4, 2}), x.sizes(0, x.rank() - 3) + image);
  }
  const Expr images = x.rank() == 3 ? unsqueeze(x, 0) : flatten(x, 0, -4);
  const Expr y =
      emit(op::DepthToSpace, {images}, {{attr::kBlocksize, c.integer("upscale_factor")}, {attr::kMode, "CRD"}});
  return x.rank() == 4 ? y : reshape(y, x.sizes(0, x.rank() - 3) + y.sizes(1, 4));
}

Expr pixel_unshuffle(const Call& c) {
  const Expr x = c.self();
  const Expr block = c["downscale_factor"];
  const Expr height = floor_divide(x.size(-2), block);
  const Expr width = floor_divide(x.size(-1), block);
  const Expr tiles = reshape(x, {product_of(x.sizes(0, x.rank() - 2)), height, block, width, block});
  const Exprs image{x.size(-3) * block * block, height, width};
  return reshape(permute(tiles, {0, 2, 4, 1, 3}), x.sizes(0, x.rank() - 3) + image);
}

Expr channel_shuffle(const Call& c) {
  const Expr x = c.self();
  const Expr grouped = reshape(x, spliced(x.sizes(), 1, {c["groups"], floor_divide(x.size(1), c["groups"])}));
  return reshape_like(transpose(grouped, 1, 2), x);
}

Exprs meshgrid(const Call& c) {
  Exprs grids = c.tensors("tensors");
  const auto rank = std::ssize(grids);
  const bool swaps = c.text("indexing") == "xy" && rank > 1;
  for (int64_t i = 0; i < rank; ++i) {
    grids[i] = reshape(grids[i], spliced(Exprs(rank, 1), swaps && i < 2 ? 1 - i : i, {grids[i].count()}));
  }
  return broadcast_together(grids);
}

}  // namespace

Lowerings joining_lowerings() {
  return {
      {"cat concat concatenate(*tensors, dim=0)", cat},
      {"stack(*tensors, dim=0)", [](const Call& c) { return stack(c.tensors("tensors"), c.integer("dim")); }},
      {"hstack(*tensors)", [](const Call& c) { return stack_raised(c, {0}, 1); }},
      {"vstack row_stack(*tensors)", [](const Call& c) { return stack_raised(c, {0, 0}, 0); }},
      {"dstack(*tensors)", [](const Call& c) { return stack_raised(c, {0, 0, 2}, 2); }},
      {"column_stack(*tensors)", [](const Call& c) { return stack_raised(c, {0, 1}, 1); }},
      {"broadcast_tensors(*tensors)", [](const Call& c) { return broadcast_together(c.tensors("tensors")); }},
      {"meshgrid(*tensors, indexing?)", meshgrid},
      {"repeat tile(self, repeats|dims)", [](const Call& c) { return tile(c.self(), c.numbers("repeats")); }},
      {"repeat_interleave(self, repeats, dim?, output_size?)", repeat_interleave},
      {"repeat_interleave.Tensor(repeats, output_size?)",
       [](const Call& c) { return run_indices(c["repeats"]).to(c["repeats"].dtype()); }},

      {"flip(self, dims)", [](const Call& c) { return flip(c.self(), c.ints("dims")); }, kAlongAxis},
      {"fliplr(self)", [](const Call& c) { return flip(c.self(), {1}); }},
      {"flipud(self)", [](const Call& c) { return flip(c.self(), {0}); }},
      {"roll(self, shifts, dims=[])", roll, kAlongAxis},
      {"rot90(self, k=1, dims?)", rotate},
      {"pixel_shuffle(self, upscale_factor)", pixel_shuffle},
      {"pixel_unshuffle(self, downscale_factor)", pixel_unshuffle},
      {"channel_shuffle native_channel_shuffle(self, groups)", channel_shuffle},

      {"pad(self, pad, mode=constant, value?)", pad_any},
      {"constant_pad_nd(self, pad, value=0)", [](const Call& c) { return pad_by_mode(c, "constant", c["value"]); }},
      {"reflection_pad1d reflection_pad2d reflection_pad3d(self, pad|padding)",
       [](const Call& c) { return pad_by_mode(c, "reflect"); }},
      {"replication_pad1d replication_pad2d replication_pad3d(self, pad|padding)",
       [](const Call& c) { return pad_by_mode(c, "replicate"); }},
      {"tril(self, diagonal=0)", [](const Call& c) { return triangle(c, false); }},
      {"triu(self, diagonal=0)", [](const Call& c) { return triangle(c, true); }},
      {"diag(self, diagonal=0)", diag},
      {"diagflat(self, offset=0)",
       [](const Call& c) { return embed_diagonal(flatten(c.self()), c.integer("offset"), 0, 1); }},
      {"diag_embed(self, offset=0, dim1=-2, dim2=-1)",
       [](const Call& c) {
         return embed_diagonal(c.self(), c.integer("offset"), c.integer("dim1"), c.integer("dim2"));
       }},
  };
}

}  // namespace cleave::aten
