#include "targets/contrib/contrib.h"

namespace cleave::contrib {

Node& add_contrib(Builder& builder, std::string_view name, Values inputs, Attributes attributes, const Types& outputs) {
  // Some kernels count their inputs, and crash on a last one that has no name.
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  NodeSpec spec{opaque_op(kDomain, name), std::move(inputs), std::move(attributes), outputs.size()};
  spec.declared = outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == Type{}) spec.omitted_outputs.push_back(i);
  }
  return builder.add_node(std::move(spec));
}

const Node& within(const Limits& limits, const Node& node) {
  if (const std::string reason = limits(node); !reason.empty()) throw_decline("{}", reason);
  return node;  // NOLINT(bugprone-return-const-ref-from-parameter): a node belongs to its graph or its patch.
}

BiasedValue take_bias(Patch& patch, Value* value) {
  m::Any x;
  m::Constant bias;
  const bool is_biased = value->has_one_use() && Patch::match_shared(value, m::Add(x, bias));
  if (!is_biased || !have_same_shape(x, value) || bias->shape() != Shape{x->dim(-1)}) return {value, nullptr};
  patch.consume(*value->producer());
  return {x, bias};
}

}  // namespace cleave::contrib
