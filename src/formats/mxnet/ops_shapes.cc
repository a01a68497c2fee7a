// Operators that make, rearrange, join and index tensors.
#include <algorithm>
#include <cmath>

#include "formats/mxnet/call.h"
#include "formats/mxnet/params.h"

namespace cleave::mxnet_format {
namespace {

// Reshape's special sizes.
enum Code : int8_t { kCopy = 0, kInfer = -1, kCopyRest = -2, kMerge = -3, kSplit = -4 };

Terms decode_shape(Call& c, const Ints& codes, const Values& sizes) {
  size_t next = 0;
  const auto take_size = [&] {
    if (next >= sizes.size()) fail("the shape {} uses more axes than {} has", to_string(codes), c.input(0)->type());
    return sizes[next++];
  };
  Terms shape;
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] == kCopy) {
      shape.emplace_back(take_size());
    } else if (codes[i] == kCopyRest) {
      while (next < sizes.size()) shape.emplace_back(take_size());
    } else if (codes[i] == kMerge) {
      Value* first = take_size();
      shape.emplace_back(c.times(first, take_size()));
    } else if (codes[i] == kSplit) {
      if (i + 2 >= codes.size() || std::max(codes[i + 1], codes[i + 2]) < 1)
        fail("in the shape {}, -4 needs two sizes", to_string(codes));
      Value* whole = take_size();
      shape.push_back(codes[i + 1] == kInfer ? Term(c.over(whole, codes[i + 2])) : codes[i + 1]);
      shape.push_back(codes[i + 2] == kInfer ? Term(c.over(whole, codes[i + 1])) : codes[i + 2]);
      i += 2;
    } else {
      shape.emplace_back(codes[i]);
      ++next;
    }
  }
  return shape;
}

Values reshape(Call& c) {
  Value* x = c.input(0);
  Ints codes = c.node.integers("shape");
  if (codes.empty()) {
    // The oldest form, in which 0 is inferred.
    codes = c.node.integers("target_shape");
    if (codes.empty()) fail("it has no shape");
    std::ranges::replace(codes, 0, kInfer);
    if (c.node.flag("keep_highest")) codes.front() = kCopy;
  }
  const bool from_the_right = c.node.flag("reverse");
  if (!from_the_right && std::ranges::min(codes) >= kInfer) return {c.add(op::Reshape, {x, c.ints(codes)})};
  Values sizes;
  for (int64_t axis = 0; axis < x->rank(); ++axis) sizes.push_back(c.size(x, axis));
  if (from_the_right) {
    std::ranges::reverse(codes);
    std::ranges::reverse(sizes);
  }
  Terms shape = decode_shape(c, codes, sizes);
  if (from_the_right) std::ranges::reverse(shape);
  return {c.reshape(x, shape)};
}

Values reshape_like(Call& c) {
  Value* x = c.input(0);
  Value* middle = c.sizes(c.input(1), c.node.integer("rhs_begin", 0), c.node.integer("rhs_end", INT64_MAX));
  Terms shape{c.sizes(x, 0, c.node.integer("lhs_begin", 0)), middle};
  if (c.node.has("lhs_end")) shape.emplace_back(c.sizes(x, c.node.integer("lhs_end")));
  return {c.reshape(x, shape)};
}

Values transpose(Call& c) {
  Ints perm = c.node.integers("axes");
  for (int64_t& axis : perm) axis = normalise_axis(axis, std::ssize(perm));
  return {perm.empty() ? c.add(op::Transpose, {c.input(0)}) : c.transpose(c.input(0), perm)};
}

Values swap_axes(Call& c) {
  Ints perm = iota(0, c.input(0)->rank());
  std::swap(perm[c.axis("dim1", 0)], perm[c.axis("dim2", 0)]);
  return {c.transpose(c.input(0), perm)};
}

Values squeeze(Call& c) {
  const Ints axes = c.node.integers("axis");
  Value* x = axes.empty() ? c.add(op::Squeeze, {c.input(0)}) : c.squeeze(c.input(0), axes);
  return {x->has_rank(0) ? c.unsqueeze(x, {0}) : x};
}

Values split(Call& c) {
  const int64_t axis = c.node.integer("axis", 1);
  const int64_t count = c.node.integer(c.node.op == "_split_v2" ? "sections" : "num_outputs", 0);
  Values parts;
  if (count > 0) {
    parts = c.split_evenly(c.input(0), axis, count);
  } else {
    const Ints starts = c.node.integers("indices");
    for (size_t i = 0; i < starts.size(); ++i)
      parts.push_back(c.slice(c.input(0), axis, starts[i], i + 1 < starts.size() ? starts[i + 1] : INT64_MAX));
  }
  for (Value*& part : parts) part = c.node.flag("squeeze_axis") ? c.squeeze(part, {axis}) : part;
  return parts;
}

Values slice(Call& c) {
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
  return {c.add(op::Slice,
                {c.input(0), c.ints(starts), c.ints(stops), c.ints(iota(0, std::ssize(starts))), c.ints(strides)})};
}

Values slice_axis(Call& c) {
  return {c.slice(c.input(0), c.node.integer("axis"), c.node.integer("begin", 0), c.node.integer("end", INT64_MAX))};
}

Values slice_like(Call& c) {
  Value* x = c.input(0);
  const Ints axes = c.node.integers("axes");
  for (const int64_t axis : axes.empty() ? iota(0, x->rank()) : normalise_axes(axes, x->rank()))
    x = c.slice(x, axis, 0, c.size(c.input(1), axis));
  return {x};
}

Values tile(Call& c) {
  Ints repeats = c.node.integers("reps");
  Value* x = c.unsqueeze(c.input(0), iota(0, std::max<int64_t>(std::ssize(repeats) - c.input(0)->rank(), 0)));
  repeats.insert(repeats.begin(), x->rank() - std::ssize(repeats), 1);
  return {c.add(op::Tile, {x, c.ints(repeats)})};
}

Values repeat(Call& c) {
  Value* x = c.node.has("axis") ? c.input(0) : c.reshape(c.input(0), {-1});
  const int64_t axis = c.axis("axis", 0);
  Ints spread(x->rank() + 1, 1);
  spread[axis + 1] = c.node.integer("repeats");
  Value* copies = c.add(op::Expand, {c.unsqueeze(x, {axis + 1}), c.ints(spread)});
  return {c.reshape(copies, {c.sizes(x, 0, axis), c.times(c.size(x, axis), spread[axis + 1]), c.sizes(x, axis + 1)})};
}

Values broadcast_to(Call& c) {
  Ints shape = c.node.integers("shape");
  std::ranges::replace(shape, 0, 1);
  return {c.add(op::Expand, {c.input(0), c.ints(shape)})};
}

Values broadcast_axes(Call& c) {
  const bool is_like = c.node.op == "broadcast_like";
  const Ints axes = c.node.integers(is_like ? "lhs_axes" : "axis");
  const Ints sources = c.node.integers(is_like ? "rhs_axes" : "size");
  if (axes.size() != sources.size()) fail("there are {} axes for {} sizes", axes.size(), sources.size());
  if (is_like && axes.empty()) return {c.add(op::Expand, {c.input(0), c.sizes(c.input(1))})};
  Terms shape(c.input(0)->rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[normalise_axis(axes[i], std::ssize(shape))] = is_like ? Term(c.size(c.input(1), sources[i])) : sources[i];
  }
  return {c.add(op::Expand, {c.input(0), c.list(shape)})};
}

Values pad(Call& c) {
  const Ints pairs = c.node.integers("pad_width");
  Ints amounts(pairs.size() / 2 * 2);
  for (size_t i = 0; i < amounts.size(); ++i) amounts[i / 2 + i % 2 * amounts.size() / 2] = pairs[i];
  const std::string mode = c.node.text("mode");
  if (!is_among(mode, "constant edge reflect")) fail("its mode is \"{}\"", mode);
  return {c.add(op::Pad, {c.input(0), c.ints(amounts), c.scalar(c.input(0)->dtype(), c.node.real("constant_value", 0))},
                {{attr::kMode, mode}})};
}

// Indices are usually floats, and those out of range are clipped, or wrap around.
Value* indices_into(Call& c, Value* indices, Value* length) {
  length = c.as_scalar(length);
  if (c.node.text("mode", "clip") == "wrap") return c.apply(op::Mod, c.as_i64(indices), length);
  return c.clip(c.as_i64(indices), 0, c.minus(length, 1));
}

Values take(Call& c) {
  const int64_t axis = c.axis("axis", 0);
  return {c.gather(c.input(0), axis, indices_into(c, c.input(1), c.size(c.input(0), axis)))};
}

Values embedding(Call& c) { return {c.gather(c.input(1), 0, indices_into(c, c.input(0), c.size(c.input(1), 0)))}; }

Values pick(Call& c) {
  Value* x = c.input(0);
  const int64_t axis = c.axis("axis", -1);
  Value* indices =
      c.reshape(indices_into(c, c.input(1), c.size(x, axis)), {c.sizes(x, 0, axis), 1, c.sizes(x, axis + 1)});
  Value* picked = c.add(op::GatherElements, {x, indices}, {{attr::kAxis, axis}});
  return {c.node.flag("keepdims") || x->rank() == 1 ? picked : c.squeeze(picked, {axis})};
}

// The coordinates run along the first axis of the indices.
Values gather_nd(Call& c) {
  Ints perm = iota(1, c.input(1)->rank());
  perm.push_back(0);
  return {c.add(op::GatherND, {c.input(0), c.transpose(c.as_i64(c.input(1)), perm)})};
}

DType stated_dtype(const Call& c) { return dtype_from_mxnet(c.node.text("dtype", "float32")); }

Values one_hot(Call& c) {
  const auto element = [&](const char* key, double fallback) {
    return c.scalar(stated_dtype(c), c.node.real(key, fallback));
  };
  return {c.one_hot(c.input(0), c.node.integer("depth"), -1, element("on_value", 1), element("off_value", 0))};
}

// MXNet works a size of 0 out from the readers. It is the batch of a recurrent state, for which 1 broadcasts.
Values filled(Call& c) {
  Ints shape = c.node.integers("shape");
  for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
  return {c.filled(stated_dtype(c), {c.ints(shape)}, c.node.real("value", c.node.op == "_ones" ? 1 : 0))};
}

template <int kElement>
Values filled_like(Call& c) {
  return {c.filled(c.input(0)->dtype(), {c.sizes(c.input(0))}, kElement)};
}

Value* progression(Call& c, Term count, double start, DType dtype) {
  Value* steps = c.cast(c.over(c.range(count), std::max<int64_t>(c.node.integer("repeat", 1), 1)), dtype);
  return c.plus(c.times(steps, c.node.real("step", 1)), start);
}

Values arange(Call& c) {
  const double start = c.node.has("stop") ? c.node.real("start") : 0;
  const double count = std::ceil((c.node.real(c.node.has("stop") ? "stop" : "start") - start) / c.node.real("step", 1));
  if (std::isnan(count) || count < 0 || count > INT32_MAX) fail("it would have {} elements", count);
  return {progression(c, static_cast<int64_t>(count) * c.node.integer("repeat", 1), start, stated_dtype(c))};
}

Values arange_like(Call& c) {
  Value* x = c.input(0);
  Value* count = c.node.has("axis") ? c.size(x, c.axis("axis")) : c.add(op::Size, {x});
  Value* numbers = progression(c, count, c.node.real("start", 0), x->dtype());
  return {c.node.has("axis") ? numbers : c.reshape(numbers, {c.sizes(x)})};
}

}  // namespace

void add_shape_meanings(Meanings& table) {
  table.add({
      {"_copy identity BlockGrad stop_gradient MakeLoss make_loss LinearRegressionOutput MAERegressionOutput SVMOutput "
       "_CrossDeviceCopy IdentityAttachKLSparseReg _identity_with_attr_like_rhs cast_storage",
       [](Call& c) -> Values { return {c.input(0)}; }},
      {"Reshape reshape", reshape},
      {"_np_reshape", [](Call& c) -> Values { return {c.reshape(c.input(0), {c.ints(c.node.integers("newshape"))})}; }},
      {"reshape_like", reshape_like},
      {"Flatten flatten", [](Call& c) -> Values { return {c.add(op::Flatten, {c.input(0)})}; }},
      {"transpose _np_transpose _npi_transpose", transpose},
      {"SwapAxis swapaxes", swap_axes},
      {"expand_dims", [](Call& c) -> Values { return {c.unsqueeze(c.input(0), {c.node.integer("axis")})}; }},
      {"squeeze", squeeze},
      {"Concat concat _rnn_param_concat",
       [](Call& c) -> Values { return {c.concat(c.inputs, c.node.integer("dim", 1))}; }},
      {"_npi_concatenate",
       [](Call& c) -> Values { return {c.concat(c.inputs, c.node.integer("axis", c.node.integer("dim", 0)))}; }},
      {"stack _npi_stack", [](Call& c) -> Values { return {c.stack(c.inputs, c.node.integer("axis", 0))}; }},
      {"SliceChannel split _split_v2", split},
      {"slice crop", slice},
      {"slice_axis", slice_axis},
      {"slice_like", slice_like},
      {"reverse flip", [](Call& c) -> Values { return {c.reverse(c.input(0), c.node.integers("axis"))}; }},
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
      {"shape_array", [](Call& c) -> Values { return {c.sizes(c.input(0))}; }},
      {"size_array", [](Call& c) -> Values { return {c.list({c.add(op::Size, {c.input(0)})})}; }},
  });
}

}  // namespace cleave::mxnet_format
