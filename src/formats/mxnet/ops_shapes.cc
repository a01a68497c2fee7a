// Operators that make, rearrange, join and index tensors.
#include <algorithm>
#include <cmath>

#include "formats/mxnet/node_context.h"
#include "formats/mxnet/params.h"

namespace cleave::mxnet_format {
namespace {

// Reshape's special sizes.
enum Code : int8_t { kCopy = 0, kInfer = -1, kCopyRest = -2, kMerge = -3, kSplit = -4 };

ExprLikes decode_shape(NodeContext& c, const Ints& codes, const Exprs& sizes) {
  size_t next = 0;
  const auto take_size = [&] {
    if (next >= sizes.size()) fail("the shape {} uses more axes than {} has", to_string(codes), c.input(0)->type());
    return sizes[next++];
  };
  ExprLikes shape;
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] == kCopy) {
      shape.emplace_back(take_size());
    } else if (codes[i] == kCopyRest) {
      while (next < sizes.size()) shape.emplace_back(take_size());
    } else if (codes[i] == kMerge) {
      const Expr first = take_size();
      shape.emplace_back(first * take_size());
    } else if (codes[i] == kSplit) {
      if (i + 2 >= codes.size() || std::max(codes[i + 1], codes[i + 2]) < 1)
        fail("in the shape {}, -4 needs two sizes", to_string(codes));
      const Expr whole = take_size();
      shape.push_back(codes[i + 1] == kInfer ? ExprLike(whole / codes[i + 2]) : codes[i + 1]);
      shape.push_back(codes[i + 2] == kInfer ? ExprLike(whole / codes[i + 1]) : codes[i + 2]);
      i += 2;
    } else {
      shape.emplace_back(codes[i]);
      ++next;
    }
  }
  return shape;
}

Exprs reshape(NodeContext& c) {
  const Expr x = c.input(0);
  Ints codes = c.node.integers("shape");
  if (codes.empty()) {
    // The oldest form, in which 0 is inferred.
    codes = c.node.integers("target_shape");
    if (codes.empty()) fail("it has no shape");
    std::ranges::replace(codes, 0, kInfer);
    if (c.node.flag("keep_highest")) codes.front() = kCopy;
  }
  const bool from_the_right = c.node.flag("reverse");
  if (!from_the_right && std::ranges::min(codes) >= kInfer) return {apply(op::Reshape, x, codes)};
  Exprs sizes;
  for (int64_t axis = 0; axis < x->rank(); ++axis) sizes.push_back(x.size(axis));
  if (from_the_right) {
    std::ranges::reverse(codes);
    std::ranges::reverse(sizes);
  }
  ExprLikes shape = decode_shape(c, codes, sizes);
  if (from_the_right) std::ranges::reverse(shape);
  return {reshape(x, shape)};
}

Exprs reshape_like(NodeContext& c) {
  const Expr x = c.input(0);
  const Expr middle = c.input(1).sizes(c.node.integer("rhs_begin", 0), c.node.integer("rhs_end", INT64_MAX));
  ExprLikes shape{x.sizes(0, c.node.integer("lhs_begin", 0)), middle};
  if (c.node.has("lhs_end")) shape.emplace_back(x.sizes(c.node.integer("lhs_end")));
  return {reshape(x, shape)};
}

Exprs transpose(NodeContext& c) {
  Ints perm = c.node.integers("axes");
  for (int64_t& axis : perm) axis = normalise_axis(axis, std::ssize(perm));
  return {perm.empty() ? apply(op::Transpose, c.input(0)) : transpose(c.input(0), perm)};
}

Exprs swap_axes(NodeContext& c) {
  Ints perm = iota(0, c.input(0)->rank());
  std::swap(perm[c.axis("dim1", 0)], perm[c.axis("dim2", 0)]);
  return {transpose(c.input(0), perm)};
}

Exprs squeeze(NodeContext& c) {
  const Ints axes = c.node.integers("axis");
  const Expr x = axes.empty() ? apply(op::Squeeze, c.input(0)) : squeeze(c.input(0), axes);
  return {x->has_rank(0) ? unsqueeze(x, {0}) : x};
}

Exprs split(NodeContext& c) {
  const int64_t axis = c.node.integer("axis", 1);
  const int64_t count = c.node.integer(c.node.op == "_split_v2" ? "sections" : "num_outputs", 0);
  Exprs parts;
  if (count > 0) {
    parts = split_evenly(c.input(0), axis, count);
  } else {
    const Ints starts = c.node.integers("indices");
    for (size_t i = 0; i < starts.size(); ++i)
      parts.push_back(slice(c.input(0), axis, starts[i], i + 1 < starts.size() ? starts[i + 1] : INT64_MAX));
  }
  for (Expr& part : parts) part = c.node.flag("squeeze_axis") ? squeeze(part, {axis}) : part;
  return parts;
}

Exprs slice(NodeContext& c) {
  const auto begins = c.node.integers_or_none("begin");
  const auto ends = c.node.integers_or_none("end");
  auto steps = c.node.integers_or_none("step");
  if (begins.size() != ends.size()) fail("begin and end differ in length");
  steps.resize(begins.size());
  Ints starts;
  Ints stops;
  Ints strides;
  for (size_t i = 0; i < begins.size(); ++i) {
    const bool goes_up = strides.emplace_back(steps[i].value_or(1)) > 0;
    starts.push_back(begins[i].value_or(goes_up ? 0 : -1));
    stops.push_back(ends[i].value_or(goes_up ? INT64_MAX : INT64_MIN));
  }
  return {apply(op::Slice, c.input(0), starts, stops, iota(0, std::ssize(starts)), strides)};
}

Exprs slice_axis(NodeContext& c) {
  return {slice(c.input(0), c.node.integer("axis"), c.node.integer("begin", 0), c.node.integer("end", INT64_MAX))};
}

Exprs slice_like(NodeContext& c) {
  Expr x = c.input(0);
  const Ints axes = c.node.integers("axes");
  for (const int64_t axis : axes.empty() ? iota(0, x->rank()) : normalise_axes(axes, x->rank()))
    x = slice(x, axis, 0, c.input(1).size(axis));
  return {x};
}

Exprs tile(NodeContext& c) {
  Ints repeats = c.node.integers("reps");
  const Expr x = unsqueeze(c.input(0), iota(0, std::max<int64_t>(std::ssize(repeats) - c.input(0)->rank(), 0)));
  repeats.insert(repeats.begin(), x->rank() - std::ssize(repeats), 1);
  return {apply(op::Tile, x, repeats)};
}

Exprs repeat(NodeContext& c) {
  const Expr x = c.node.has("axis") ? c.input(0) : reshape(c.input(0), {-1});
  const int64_t axis = c.axis("axis", 0);
  Ints spread(x->rank() + 1, 1);
  spread[axis + 1] = c.node.integer("repeats");
  const Expr copies = apply(op::Expand, unsqueeze(x, {axis + 1}), spread);
  return {reshape(copies, {x.sizes(0, axis), x.size(axis) * spread[axis + 1], x.sizes(axis + 1)})};
}

Exprs broadcast_to(NodeContext& c) {
  Ints shape = c.node.integers("shape");
  std::ranges::replace(shape, 0, 1);
  return {apply(op::Expand, c.input(0), shape)};
}

Exprs broadcast_axes(NodeContext& c) {
  const bool is_like = c.node.op == "broadcast_like";
  const Ints axes = c.node.integers(is_like ? "lhs_axes" : "axis");
  const Ints sources = c.node.integers(is_like ? "rhs_axes" : "size");
  if (axes.size() != sources.size()) fail("there are {} axes for {} sizes", axes.size(), sources.size());
  if (is_like && axes.empty()) return {apply(op::Expand, c.input(0), c.input(1).sizes())};
  ExprLikes shape(c.input(0)->rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[normalise_axis(axes[i], std::ssize(shape))] = is_like ? ExprLike(c.input(1).size(sources[i])) : sources[i];
  }
  return {expand(c.input(0), shape)};
}

Exprs pad(NodeContext& c) {
  const Ints pairs = c.node.integers("pad_width");
  Ints amounts(pairs.size() / 2 * 2);
  for (size_t i = 0; i < amounts.size(); ++i) amounts[i / 2 + i % 2 * amounts.size() / 2] = pairs[i];
  const std::string mode = c.node.text("mode");
  if (!is_among(mode, "constant edge reflect")) fail("its mode is \"{}\"", mode);
  return {emit(c, op::Pad, {c.input(0), amounts, scalar(c, c.input(0)->dtype(), c.node.real("constant_value", 0))},
               {{attr::kMode, mode}})};
}

// Indices are usually floats, and those out of range are clipped, or wrap around.
Expr indices_into(NodeContext& c, Expr indices, Expr length) {
  length = as_scalar(length);
  if (c.node.text("mode", "clip") == "wrap") return apply(op::Mod, indices.to(DType::kI64), length);
  return clip(indices.to(DType::kI64), 0, length - 1);
}

Exprs take(NodeContext& c) {
  const int64_t axis = c.axis("axis", 0);
  return {gather(c.input(0), axis, indices_into(c, c.input(1), c.input(0).size(axis)))};
}

Exprs embedding(NodeContext& c) { return {gather(c.input(1), 0, indices_into(c, c.input(0), c.input(1).size(0)))}; }

Exprs pick(NodeContext& c) {
  const Expr x = c.input(0);
  const int64_t axis = c.axis("axis", -1);
  const Expr indices = reshape(indices_into(c, c.input(1), x.size(axis)), {x.sizes(0, axis), 1, x.sizes(axis + 1)});
  const Expr picked = emit(c, op::GatherElements, {x, indices}, {{attr::kAxis, axis}});
  return {c.node.flag("keepdims") || x->rank() == 1 ? picked : squeeze(picked, {axis})};
}

// The coordinates run along the first axis of the indices.
Exprs gather_nd(NodeContext& c) {
  Ints perm = iota(1, c.input(1)->rank());
  perm.push_back(0);
  return {apply(op::GatherND, c.input(0), transpose(c.input(1).to(DType::kI64), perm))};
}

DType stated_dtype(const NodeContext& c) { return dtype_from_mxnet(c.node.text("dtype", "float32")); }

Exprs one_hot(NodeContext& c) {
  const auto element = [&](const char* key, double fallback) {
    return scalar(c, stated_dtype(c), c.node.real(key, fallback));
  };
  return {one_hot(c.input(0), c.node.integer("depth"), -1, element("on_value", 1), element("off_value", 0))};
}

// MXNet works a size of 0 out from the readers. It is the batch of a recurrent state, for which 1 broadcasts.
Exprs filled(NodeContext& c) {
  Ints shape = c.node.integers("shape");
  for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
  return {full(c, stated_dtype(c), {shape}, c.node.real("value", c.node.op == "_ones" ? 1 : 0))};
}

template <int kElement>
Exprs filled_like(NodeContext& c) {
  return {full(c, c.input(0)->dtype(), {c.input(0).sizes()}, kElement)};
}

Expr progression(NodeContext& c, const ExprLike& count, double start, DType dtype) {
  const Expr steps = (arange(c, count) / std::max<int64_t>(c.node.integer("repeat", 1), 1)).to(dtype);
  return steps * c.node.real("step", 1) + start;
}

Exprs arange(NodeContext& c) {
  const double start = c.node.has("stop") ? c.node.real("start") : 0;
  const double count = std::ceil((c.node.real(c.node.has("stop") ? "stop" : "start") - start) / c.node.real("step", 1));
  if (std::isnan(count) || count < 0 || count > INT32_MAX) fail("it would have {} elements", count);
  return {progression(c, static_cast<int64_t>(count) * c.node.integer("repeat", 1), start, stated_dtype(c))};
}

Exprs arange_like(NodeContext& c) {
  const Expr x = c.input(0);
  const Expr count = c.node.has("axis") ? x.size(c.axis("axis")) : apply(op::Size, x);
  const Expr numbers = progression(c, count, c.node.real("start", 0), x->dtype());
  return {c.node.has("axis") ? numbers : reshape(numbers, {x.sizes()})};
}

}  // namespace

void add_shape_converters(Converters& table) {
  table.add({
      {"_copy identity BlockGrad stop_gradient MakeLoss make_loss LinearRegressionOutput MAERegressionOutput SVMOutput "
       "_CrossDeviceCopy IdentityAttachKLSparseReg _identity_with_attr_like_rhs cast_storage",
       [](NodeContext& c) -> Exprs { return {c.input(0)}; }},
      {"Reshape reshape", reshape},
      {"_np_reshape", [](NodeContext& c) -> Exprs { return {reshape(c.input(0), {c.node.integers("newshape")})}; }},
      {"reshape_like", reshape_like},
      {"Flatten flatten", [](NodeContext& c) -> Exprs { return {apply(op::Flatten, c.input(0))}; }},
      {"transpose _np_transpose _npi_transpose", transpose},
      {"SwapAxis swapaxes", swap_axes},
      {"expand_dims", [](NodeContext& c) -> Exprs { return {unsqueeze(c.input(0), {c.node.integer("axis")})}; }},
      {"squeeze", squeeze},
      {"Concat concat _rnn_param_concat",
       [](NodeContext& c) -> Exprs { return {concat(c.inputs, c.node.integer("dim", 1))}; }},
      {"_npi_concatenate",
       [](NodeContext& c) -> Exprs { return {concat(c.inputs, c.node.integer("axis", c.node.integer("dim", 0)))}; }},
      {"stack _npi_stack", [](NodeContext& c) -> Exprs { return {stack(c.inputs, c.node.integer("axis", 0))}; }},
      {"SliceChannel split _split_v2", split},
      {"slice crop", slice},
      {"slice_axis", slice_axis},
      {"slice_like", slice_like},
      {"reverse flip", [](NodeContext& c) -> Exprs { return {reverse(c.input(0), c.node.integers("axis"))}; }},
      {"tile", tile},
      {"repeat", repeat},
      {"broadcast_to", broadcast_to},
      {"broadcast_axis broadcast_axes broadcast_like", broadcast_axes},
      {"Pad pad", pad},
      {"take", take},
      {"Embedding _contrib_SparseEmbedding", embedding},
      {"pick", pick},
      {"gather_nd", gather_nd},
      {"one_hot", one_hot},
      {"_zeros _ones _full", filled},
      {"zeros_like", filled_like<0>},
      {"ones_like", filled_like<1>},
      {"_arange", arange},
      {"_contrib_arange_like", arange_like},
      {"shape_array", [](NodeContext& c) -> Exprs { return {c.input(0).sizes()}; }},
      {"size_array", [](NodeContext& c) -> Exprs { return {pack(c, {apply(op::Size, c.input(0))})}; }},
  });
}

}  // namespace cleave::mxnet_format
