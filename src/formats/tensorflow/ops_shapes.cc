// Operators that read shapes, make tensors of a shape, or rearrange, join and pad them.
#include "formats/tensorflow/call.h"

namespace cleave::tensorflow_format {
namespace {

Operands as_operands(const Values& values) { return {values.begin(), values.end()}; }

DType size_type(const Call& c) { return c.node.dtype("out_type", DType::kI32); }

Operands shapes(Call& c) {
  Operands all;
  for (Value* x : c.inputs()) all.emplace_back(c.cast(c.sizes(x), size_type(c)));
  return all;
}

Operands squeeze(Call& c) {
  const Ints axes = c.node.integers("squeeze_dims");
  return {axes.empty() ? c.add(op::Squeeze, {c.input(0)}) : c.squeeze(c.input(0), axes)};
}

Operands fill(Call& c) {
  Value* element = c.input(1);
  if (element->constant() == nullptr) return {c.add(op::Expand, {element, c.list({c.input(0)})})};
  return {c.add(op::ConstantOfShape, {c.list({c.input(0)})}, {{attr::kValue, element->constant()->reshaped({1})}})};
}

template <int kElement>
Operands filled_like(Call& c) {
  return {c.filled(c.input(0)->dtype(), {c.sizes(c.input(0))}, kElement)};
}

Operands linear_space(Call& c) {
  const DType dtype = c.input(0)->dtype();
  Value* intervals = c.cast(c.apply(op::Max, c.minus(c.input(2), 1), 1), dtype);
  return {c.plus(c.input(0), c.times(c.range(c.input(2), dtype), c.over(c.minus(c.input(1), c.input(0)), intervals)))};
}

Operands broadcast_shape(Call& c) {
  Value* both = c.add(op::Expand, {c.filled(DType::kBool, {c.input(0)}, 0), c.list({c.input(1)})});
  return {c.cast(c.sizes(both), c.input(0)->dtype())};
}

Operands concat(Call& c) {
  Values parts = c.inputs();
  const size_t axis_input = c.node.op == "Concat" ? 0 : parts.size() - 1;
  parts.erase(parts.begin() + static_cast<ptrdiff_t>(axis_input));
  return {c.concat(parts, c.known_one(axis_input))};
}

Operands unpack(Call& c) {
  const int64_t axis = c.node.integer("axis");
  Values parts = c.split_evenly(c.input(0), axis, c.node.integer("num"));
  for (Value*& part : parts) part = c.squeeze(part, {axis});
  return as_operands(parts);
}

// One size may be -1, for the rest.
Operands split_by_sizes(Call& c) {
  const int64_t axis = c.known_one(2);
  Value* given = c.list({c.input(1)});
  const auto count = given->dim(0).constant();
  if (!count || *count == 0) fail("the number of pieces is not known");
  Value* sum = c.reduce(op::ReduceSum, given, {0}, true);
  if (const auto known = known_ints(given)) {
    Dim total = 0;
    for (const int64_t size : *known) total = total + size;
    if (total.is_constant()) sum = c.ints({total.value()});
  }
  Value* rest = c.minus(c.size(c.input(0), axis), c.plus(sum, 1));
  Value* lengths = c.list({c.where(c.apply(op::Less, given, 0), rest, given)});
  return as_operands(
      c.add_node({op::Split, {c.input(0), lengths}, {{attr::kAxis, axis}}, static_cast<size_t>(*count)}).outputs());
}

Operands pad(Call& c) {
  // From [[begin, end], ...] to all beginnings and then all ends.
  Value* pairs = c.as_i64(c.input(1));
  Values inputs{c.input(0), c.list({c.take(pairs, 1, 0), c.take(pairs, 1, 1)})};
  if (c.input_count() > 2) inputs.push_back(c.input(2));
  return {c.add(op::Pad, inputs, {{attr::kMode, c.node.op == "MirrorPad" ? "reflect" : "constant"}})};
}

// ONNX cannot mirror with the edge included.
Operands mirror_pad(Call& c) {
  if (c.node.text("mode") == "REFLECT") return pad(c);
  const Ints amounts = c.known(1);
  Value* x = c.input(0);
  for (int64_t axis = 0; axis < std::ssize(amounts) / 2; ++axis) {
    const int64_t before = amounts[2 * axis];
    const int64_t after = amounts[2 * axis + 1];
    if (before < 0 || after < 0) fail("the paddings {} are negative", to_string(amounts));
    Values parts{x};
    if (before > 0) parts.insert(parts.begin(), c.reverse(c.slice(x, axis, 0, before), {axis}));
    if (after > 0) parts.push_back(c.reverse(c.slice(x, axis, -after, INT64_MAX), {axis}));
    if (parts.size() > 1) x = c.concat(parts, axis);
  }
  return {x};
}

Operands invert_permutation(Call& c) {
  Value* perm = c.input(0);
  const auto known = known_ints(perm);
  if (!known) return {c.add(op::ScatterElements, {perm, perm, c.range(c.size(perm, 0), perm->dtype())})};
  if (!is_permutation(*known)) fail("{} is not a permutation", to_string(*known));
  return {c.constant(Tensor::of_ints(perm->dtype(), {std::ssize(*known)}, inverse_permutation(*known)))};
}

}  // namespace

void add_shape_meanings(Meanings& table) {
  table.add({
      {"Shape ShapeN VariableShape", shapes},
      {"Size", [](Call& c) -> Operands { return {c.cast(c.add(op::Size, {c.input(0)}), size_type(c))}; }},
      {"Rank", [](Call& c) -> Operands { return {c.cast(c.add(op::Size, {c.sizes(c.input(0))}), DType::kI32)}; }},
      {"Reshape", [](Call& c) -> Operands { return {c.reshape(c.input(0), {c.input(1)})}; }},
      {"Squeeze", squeeze},
      {"ExpandDims", [](Call& c) -> Operands { return {c.add(op::Unsqueeze, {c.input(0), c.list({c.input(1)})})}; }},
      {"Transpose ConjugateTranspose", [](Call& c) -> Operands { return {c.transpose(c.input(0), c.known(1))}; }},
      {"Fill", fill},
      {"ZerosLike", filled_like<0>},
      {"OnesLike", filled_like<1>},
      {"Range", [](Call& c) -> Operands { return {c.add(op::Range, c.inputs())}; }},
      {"LinSpace", linear_space},
      {"BroadcastTo", [](Call& c) -> Operands { return {c.add(op::Expand, {c.input(0), c.list({c.input(1)})})}; }},
      {"BroadcastArgs", broadcast_shape},
      {"Tile", [](Call& c) -> Operands { return {c.add(op::Tile, {c.input(0), c.list({c.input(1)})})}; }},
      {"Concat ConcatV2", concat},
      {"Pack", [](Call& c) -> Operands { return {c.stack(c.inputs(), c.node.integer("axis"))}; }},
      {"Unpack", unpack},
      {"Split",
       [](Call& c) { return as_operands(c.split_evenly(c.input(1), c.known_one(0), c.node.integer("num_split"))); }},
      {"SplitV", split_by_sizes},
      {"Pad PadV2", pad},
      {"MirrorPad", mirror_pad},
      {"InvertPermutation", invert_permutation},
  });
}

}  // namespace cleave::tensorflow_format
