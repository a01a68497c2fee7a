// Operators that combine or rank the elements along axes.
#include "aten/numerics.h"
#include "formats/tensorflow/call.h"

namespace cleave::tensorflow_format {
namespace {

Value* reduced(Call& c, const OpDef& op, Value* x) {
  const bool keeps_axes = c.node.flag("keep_dims");
  if (const auto axes = known_ints(c.input(1))) return c.reduce(op, x, *axes, keeps_axes);
  return c.add(op, {x, c.list({c.input(1)})}, {{attr::kKeepdims, keeps_axes}, {attr::kNoopWithEmptyAxes, true}});
}

template <const OpDef* kOp>
Operands reduction(Call& c) {
  return {reduced(c, *kOp, c.input(0))};
}

Value* any_of(Call& c, Value* flags) {
  return c.apply(op::Greater, reduced(c, op::ReduceSum, c.cast(flags, DType::kI32)), 0);
}

Operands euclidean_norm(Call& c) {
  return {c.add(op::Sqrt, {reduced(c, op::ReduceSum, c.times(c.input(0), c.input(0)))})};
}

Operands half_sum_of_squares(Call& c) {
  return {c.times(c.add(op::ReduceSum, {c.times(c.input(0), c.input(0))}, {{attr::kKeepdims, false}}), 0.5)};
}

template <const OpDef* kOp>
Operands position(Call& c) {
  Value* x = c.input(0)->dtype() == DType::kBool ? c.cast(c.input(0), DType::kI32) : c.input(0);
  Value* found = c.add(*kOp, {x}, {{attr::kAxis, c.known_one(1)}, {attr::kKeepdims, false}});
  return {c.cast(found, c.node.dtype("output_type", DType::kI64))};
}

Operands running_sum(Call& c) {
  return {c.add(op::CumSum, c.inputs(),
                {{attr::kExclusive, c.node.flag("exclusive")}, {attr::kReverse, c.node.flag("reverse")}})};
}

Operands running_product(Call& c) {
  const int64_t axis = normalise_axis(c.known_one(1), c.input(0)->rank());
  const Ints reversed = c.node.flag("reverse") ? Ints{axis} : Ints{};
  aten::Expr x = c.reverse(c.input(0), reversed);
  if (c.node.flag("exclusive")) {
    const aten::Exprs none(x.rank(), 0);
    x = slice(pad(x, spliced(none, axis, {1}), none, 1), axis, 0, x.size(axis));
  }
  return {c.reverse(cumulative_product(x, axis).value(), reversed)};
}

Operands top_k(Call& c) {
  Value* count = c.list({c.input_count() > 1 ? Term(c.input(1)) : c.node.integer("k")});
  const Node& top = c.add_node({op::TopK, {c.input(0), count}, {}, 2});
  return {top.output(0), c.cast(top.output(1), c.node.dtype("index_type", DType::kI32))};
}

Operands unique(Call& c) {
  const Node& found = c.add_node({op::Unique, {c.input(0)}, {{attr::kSorted, false}}, 4});
  const DType index_type = c.node.dtype("out_idx", DType::kI32);
  return {found.output(0), c.cast(found.output(2), index_type), c.cast(found.output(3), index_type)};
}

template <const OpDef* kOp>
Operands over_last_axis(Call& c) {
  return {c.add(*kOp, {c.input(0)}, {{attr::kAxis, -1}})};
}

}  // namespace

void add_reduction_meanings(Meanings& table) {
  table.add({
      {"Sum", reduction<&op::ReduceSum>},
      {"Mean", reduction<&op::ReduceMean>},
      {"Max", reduction<&op::ReduceMax>},
      {"Min", reduction<&op::ReduceMin>},
      {"Prod", reduction<&op::ReduceProd>},
      {"Any", [](Call& c) -> Operands { return {any_of(c, c.input(0))}; }},
      {"All", [](Call& c) -> Operands { return {c.add(op::Not, {any_of(c, c.add(op::Not, {c.input(0)}))})}; }},
      {"EuclideanNorm", euclidean_norm},
      {"L2Loss", half_sum_of_squares},
      {"ArgMax", position<&op::ArgMax>},
      {"ArgMin", position<&op::ArgMin>},
      {"Cumsum", running_sum},
      {"Cumprod", running_product},
      {"TopK TopKV2", top_k},
      {"Unique UniqueWithCounts", unique},
      {"Softmax", over_last_axis<&op::Softmax>},
      {"LogSoftmax", over_last_axis<&op::LogSoftmax>},
  });
}

}  // namespace cleave::tensorflow_format
