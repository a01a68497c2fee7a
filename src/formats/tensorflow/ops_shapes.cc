// Operators that read shapes, make tensors of a shape, or rearrange, join and pad them.
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

Operands as_operands(const Exprs& values) { return {values.begin(), values.end()}; }

DType size_type(const NodeContext& c) { return c.node.dtype("out_type", DType::kI32); }

Operands shapes(NodeContext& c) {
  Operands all;
  for (Expr x : c.inputs()) all.emplace_back(x.sizes().to(size_type(c)));
  return all;
}

Operands squeeze(NodeContext& c) {
  const Ints axes = c.node.integers("squeeze_dims");
  return {axes.empty() ? apply(op::Squeeze, c.input(0)) : squeeze(c.input(0), axes)};
}

Operands fill(NodeContext& c) {
  const Expr element = c.input(1);
  if (element->constant() == nullptr) return {expand(element, {c.input(0)})};
  return {emit(c, op::ConstantOfShape, {pack(c, {c.input(0)})}, {{attr::kValue, element->constant()->reshaped({1})}})};
}

template <int kElement>
Operands filled_like(NodeContext& c) {
  return {full(c, c.input(0)->dtype(), {c.input(0).sizes()}, kElement)};
}

Operands linear_space(NodeContext& c) {
  const DType dtype = c.input(0)->dtype();
  const Expr intervals = maximum(c.input(2) - 1, 1).to(dtype);
  return {c.input(0) + arange(c, c.input(2), dtype) * ((c.input(1) - c.input(0)) / intervals)};
}

Operands broadcast_shape(NodeContext& c) {
  const Expr both = expand(full(c, DType::kBool, {c.input(0)}, 0), {c.input(1)});
  return {both.sizes().to(c.input(0)->dtype())};
}

Operands concat(NodeContext& c) {
  Exprs parts = c.inputs();
  const size_t axis_input = c.node.op == "Concat" ? 0 : parts.size() - 1;
  parts.erase(parts.begin() + static_cast<ptrdiff_t>(axis_input));
  return {concat(parts, c.known_one(axis_input))};
}

Operands unpack(NodeContext& c) {
  const int64_t axis = c.node.integer("axis");
  Exprs parts = split_evenly(c.input(0), axis, c.node.integer("num"));
  for (Expr& part : parts) part = squeeze(part, {axis});
  return as_operands(parts);
}

// One size may be -1, for the rest.
Operands split_by_sizes(NodeContext& c) {
  const int64_t axis = c.known_one(2);
  const Expr given = pack(c, {c.input(1)});
  Expr sum = reduce(op::ReduceSum, given, {0}, true);
  if (const auto known = known_ints(given)) {
    Dim total = 0;
    for (const int64_t size : *known) total = total + size;
    if (total.is_constant()) sum = pack(c, {total.value()});
  }
  const Expr rest = c.input(0).size(axis) - (sum + 1);
  return as_operands(split(c.input(0), axis, {where(given < 0, rest, given)}));
}

Operands pad(NodeContext& c) {
  // From [[begin, end], ...] to all beginnings and then all ends.
  const Expr pairs = c.input(1).to(DType::kI64);
  Exprs inputs{c.input(0), pack(c, {gather(pairs, 1, 0), gather(pairs, 1, 1)})};
  if (c.input_count() > 2) inputs.push_back(c.input(2));
  return {emit(c, op::Pad, inputs, {{attr::kMode, c.node.op == "MirrorPad" ? "reflect" : "constant"}})};
}

// ONNX cannot mirror with the edge included.
Operands mirror_pad(NodeContext& c) {
  if (c.node.text("mode") == "REFLECT") return pad(c);
  const Ints amounts = c.known(1);
  Expr x = c.input(0);
  for (int64_t axis = 0; axis < std::ssize(amounts) / 2; ++axis) {
    const int64_t before = amounts[2 * axis];
    const int64_t after = amounts[2 * axis + 1];
    if (before < 0 || after < 0) fail("the paddings {} are negative", to_string(amounts));
    Exprs parts{x};
    if (before > 0) parts.insert(parts.begin(), reverse(slice(x, axis, 0, before), {axis}));
    if (after > 0) parts.push_back(reverse(slice(x, axis, -after, INT64_MAX), {axis}));
    if (parts.size() > 1) x = concat(parts, axis);
  }
  return {x};
}

Operands invert_permutation(NodeContext& c) {
  const Expr perm = c.input(0);
  const auto known = known_ints(perm);
  if (!known) return {apply(op::ScatterElements, perm, perm, arange(c, perm.size(0), perm->dtype()))};
  if (!is_permutation(*known)) fail("{} is not a permutation", to_string(*known));
  return {constant(c, Tensor::of_ints(perm->dtype(), {std::ssize(*known)}, inverse_permutation(*known)))};
}

}  // namespace

void add_shape_converters(Converters& table) {
  table.add({
      {"Shape ShapeN VariableShape", shapes},
      {"Size", [](NodeContext& c) -> Operands { return {apply(op::Size, c.input(0)).to(size_type(c))}; }},
      {"Rank", [](NodeContext& c) -> Operands { return {apply(op::Size, c.input(0).sizes()).to(DType::kI32)}; }},
      {"Reshape", [](NodeContext& c) -> Operands { return {reshape(c.input(0), {c.input(1)})}; }},
      {"Squeeze", squeeze},
      {"ExpandDims",
       [](NodeContext& c) -> Operands { return {apply(op::Unsqueeze, c.input(0), pack(c, {c.input(1)}))}; }},
      {"Transpose ConjugateTranspose", [](NodeContext& c) -> Operands { return {transpose(c.input(0), c.known(1))}; }},
      {"Fill", fill},
      {"ZerosLike", filled_like<0>},
      {"OnesLike", filled_like<1>},
      {"Range", [](NodeContext& c) -> Operands { return {emit(c, op::Range, c.inputs())}; }},
      {"LinSpace", linear_space},
      {"BroadcastTo", [](NodeContext& c) -> Operands { return {expand(c.input(0), {c.input(1)})}; }},
      {"BroadcastArgs", broadcast_shape},
      {"Tile", [](NodeContext& c) -> Operands { return {apply(op::Tile, c.input(0), pack(c, {c.input(1)}))}; }},
      {"Concat ConcatV2", concat},
      {"Pack", [](NodeContext& c) -> Operands { return {stack(c.inputs(), c.node.integer("axis"))}; }},
      {"Unpack", unpack},
      {"Split",
       [](NodeContext& c) {
         return as_operands(split_evenly(c.input(1), c.known_one(0), c.node.integer("num_split")));
       }},
      {"SplitV", split_by_sizes},
      {"Pad PadV2", pad},
      {"MirrorPad", mirror_pad},
      {"InvertPermutation", invert_permutation},
  });
}

}  // namespace cleave::tensorflow_format
