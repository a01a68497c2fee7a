// Operators that combine or rank the elements along axes.
#include "aten/numerics.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

Expr reduced(NodeContext& c, const OpDef& op, Expr x) {
  const bool keeps_axes = c.node.flag("keep_dims");
  if (const auto axes = known_ints(c.input(1))) return reduce(op, x, *axes, keeps_axes);
  return emit(c, op, {x, pack(c, {c.input(1)})}, {{attr::kKeepdims, keeps_axes}, {attr::kNoopWithEmptyAxes, true}});
}

template <const OpDef* kOp>
Operands reduction(NodeContext& c) {
  return {reduced(c, *kOp, c.input(0))};
}

Expr any_of(NodeContext& c, Expr flags) { return reduced(c, op::ReduceSum, flags.to(DType::kI32)) > 0; }

Operands euclidean_norm(NodeContext& c) { return {sqrt(reduced(c, op::ReduceSum, c.input(0) * c.input(0)))}; }

Operands half_sum_of_squares(NodeContext& c) {
  return {emit(c, op::ReduceSum, {c.input(0) * c.input(0)}, {{attr::kKeepdims, false}}) * 0.5};
}

template <const OpDef* kOp>
Operands position(NodeContext& c) {
  const Expr x = c.input(0)->dtype() == DType::kBool ? c.input(0).to(DType::kI32) : c.input(0);
  const Expr found = emit(c, *kOp, {x}, {{attr::kAxis, c.known_one(1)}, {attr::kKeepdims, false}});
  return {found.to(c.node.dtype("output_type", DType::kI64))};
}

Operands running_sum(NodeContext& c) {
  return {emit(c, op::CumSum, c.inputs(),
               {{attr::kExclusive, c.node.flag("exclusive")}, {attr::kReverse, c.node.flag("reverse")}})};
}

Operands running_product(NodeContext& c) {
  const int64_t axis = normalise_axis(c.known_one(1), c.input(0)->rank());
  const Ints reversed = c.node.flag("reverse") ? Ints{axis} : Ints{};
  aten::Expr x = reverse(c.input(0), reversed);
  if (c.node.flag("exclusive")) {
    const aten::Exprs none(x.rank(), 0);
    x = slice(pad(x, spliced(none, axis, {1}), none, 1), axis, 0, x.size(axis));
  }
  return {reverse(cumulative_product(x, axis).plain(), reversed)};
}

Operands top_k(NodeContext& c) {
  const Expr count = pack(c, {c.input_count() > 1 ? ExprLike(c.input(1)) : c.node.integer("k")});
  const Exprs top = emit_all(c, op::TopK, {c.input(0), count}, {}, 2);
  return {top[0], top[1].to(c.node.dtype("index_type", DType::kI32))};
}

Operands unique(NodeContext& c) {
  const Exprs found = emit_all(c, op::Unique, {c.input(0)}, {{attr::kSorted, false}}, 4);
  const DType index_type = c.node.dtype("out_idx", DType::kI32);
  return {found[0], found[2].to(index_type), found[3].to(index_type)};
}

template <const OpDef* kOp>
Operands over_last_axis(NodeContext& c) {
  return {emit(c, *kOp, {c.input(0)}, {{attr::kAxis, -1}})};
}

}  // namespace

void add_reduction_converters(Converters& table) {
  table.add({
      {"Sum", reduction<&op::ReduceSum>},
      {"Mean", reduction<&op::ReduceMean>},
      {"Max", reduction<&op::ReduceMax>},
      {"Min", reduction<&op::ReduceMin>},
      {"Prod", reduction<&op::ReduceProd>},
      {"Any", [](NodeContext& c) -> Operands { return {any_of(c, c.input(0))}; }},
      {"All", [](NodeContext& c) -> Operands { return {~any_of(c, ~c.input(0))}; }},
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
