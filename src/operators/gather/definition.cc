#include "ops/stored/definition.h"
#include "operators/gather/gather.h"

namespace cleave {
namespace {

Types infer_inner_gather(const Node& node) {
  const Value& data = *node.input(abi::kInput);
  const Value& indices = *node.input(abi::gather::kIndices);
  if (!data.has_shape() || !indices.has_shape()) return with_shape(node, std::nullopt);
  const int64_t axis = node.get(abi::gather::kAxis);
  if (axis < 0 || axis >= data.rank()) fail("axis is {}, and the input {}", axis, data.type());
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return with_shape(node, shape);
}

Values decompose_inner_gather(const Node& node, Builder& builder) {
  return {builder.add(op::Gather, node.inputs(), {{attr::kAxis, node.get(abi::gather::kAxis)}})};
}

const StoredOperators kGatherRegistered{&op::InnerGather};

}  // namespace

const OpDef op::InnerGather = stored_operator<abi::kGather, infer_inner_gather>({.decompose = decompose_inner_gather});

}  // namespace cleave
