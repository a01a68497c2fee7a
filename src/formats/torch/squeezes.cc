#include "formats/torch/squeezes.h"

#include <onnx/onnx_pb.h>

#include <algorithm>

#include "formats/common/names.h"
#include "ops/queries.h"

namespace cleave::torch_format {
namespace {

using aten::Expr;

void require_other_than_one(Expr x, const Ints& axes, Checks& checks) {
  for (const int64_t axis : axes) {
    checks.require((~equal(x.size(axis), 1)).value(), format("{} is 1, so squeeze changes the rank", x.dim(axis)));
  }
}

// The doubtful axes of the node's result, given those of one input. Empty if its elements would depend on the rank.
std::optional<Ints> axes_after(const Node& node, size_t index, const DoubtfulAxes& doubtful) {
  const Value& input = *node.input(index);
  const Ints& axes = doubtful.at(&input);
  if (index == 0 && (node.is(op::Reshape) || node.is(op::Shape))) return Ints{};
  if (!have_shapes(node.inputs()) || !node.output()->has_rank(input.rank())) return std::nullopt;
  const int64_t last = input.rank() - 1;
  if (index == 0 && axes.back() < last) {
    if (node.is(op::MatMul) && node.input(1)->rank() == 2) return axes;
    const bool has_axis = is_among(node.op().name, "LayerNormalization LogSoftmax RMSNormalization Softmax");
    if (has_axis && node.get(attr::kAxis) == last) return axes;
  }
  if (!node.has(kElementwise) && !node.is(op::Identity)) return std::nullopt;

  // Broadcasting puts back leading axes, and never sees those before another operand's first.
  const bool are_leading = axes == iota(0, std::ssize(axes));
  Ints result = axes;
  for (const Value* other : node.inputs()) {
    if (other == nullptr || other->rank() <= last - axes.back()) continue;
    const auto found = doubtful.find(other);
    if (found != doubtful.end() && found->second == axes && other->rank() == input.rank()) continue;
    if (!are_leading || found != doubtful.end() || other->rank() != input.rank()) return std::nullopt;
    result.clear();
  }
  return result;
}

// ONNX's checker wants a shape for every output, so the traced one is stated.
std::string declaration_of(const Value& value) {
  onnx::ValueInfoProto declaration;
  onnx::TypeProto::Tensor& type = *declaration.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(value.dtype()));
  for (const Dim size : value.shape()) {
    onnx::TensorShapeProto::Dimension& stated = *type.mutable_shape()->add_dim();
    if (size.is_constant()) stated.set_dim_value(size.value());
  }
  return declaration.SerializeAsString();
}

Expr without_ones(Expr x, const Ints& axes) {
  aten::Exprs sizes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = aten::pack({x.size(axis)});
    sizes.push_back(contains(axes, axis) ? slice(size, 0, 0, (~equal(x.size(axis), 1)).to(DType::kI64)) : size);
  }
  return aten::emit(op::Reshape, {x, concat(sizes, 0)}, {{attr::kAllowzero, true}});
}

}  // namespace

Expr note_squeeze(const aten::Call& call, Expr result, Checks& checks, DoubtfulAxes& doubtful) {
  const Expr x = call.self();
  if (x.rank() == 0) return result;
  const Ints named = call.has("dim") ? normalise_axes(call.ints("dim"), x.rank()) : iota(0, x.rank());
  Ints axes;
  int64_t dropped = 0;
  for (const int64_t axis : named) {
    if (x.dim(axis) == 1) {
      ++dropped;
    } else if (!provably_different(x.dim(axis), 1)) {
      axes.push_back(axis - dropped);
    }
  }
  if (axes.empty()) return result;
  if (checks.graph().parent() != nullptr) {
    require_other_than_one(result, axes, checks);
    return result;
  }
  const Expr marked = aten::emit(op::Identity, {result});
  doubtful[marked.value()] = axes;
  return marked;
}

void settle_doubtful_axes(DoubtfulAxes doubtful, Checks& checks) {
  if (doubtful.empty()) return;
  Graph& graph = checks.graph();
  Values to_check;
  for (const Node& node : graph) {
    for (const Subgraph& subgraph : node.subgraphs()) {
      for_each_node(*subgraph.graph, [&](const Node& inner) {
        std::ranges::copy_if(inner.inputs(), std::back_inserter(to_check),
                             [&](const Value* input) { return doubtful.contains(input); });
      });
    }
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!doubtful.contains(node.input(i))) continue;
      const std::optional<Ints> axes = axes_after(node, i, doubtful);
      if (!axes) to_check.push_back(node.input(i));
      if (axes && !axes->empty()) doubtful.emplace(node.output(), *axes);
    }
  }
  for (Value* value : to_check) require_other_than_one(value, doubtful.at(value), checks);
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Value* output = graph.outputs()[i];
    if (!doubtful.contains(output)) continue;
    graph.output_port(i).declaration = declaration_of(*output);
    Graph::set_input(graph.return_node(), i, without_ones(output, doubtful.at(output)).value());
  }
}

}  // namespace cleave::torch_format
