#include "targets/cuda/families.h"

#include "analysis/operands.h"

namespace cleave::cuda {

Node& add_contrib(Builder& builder, std::string_view name, Values inputs, Attributes attributes, const Types& outputs) {
  NodeSpec spec{opaque_op("com.microsoft", name), std::move(inputs), std::move(attributes), outputs.size()};
  spec.declared = outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == Type{}) spec.omitted_outputs.push_back(i);
  }
  return builder.add_node(std::move(spec));
}

void require_kernel_type(const Value* value) {
  if (!is_f32_or_f16(value->dtype())) throw_decline("there is no CUDA kernel for {}", value->dtype());
}

BiasedValue take_bias(Patch& patch, Value* value) {
  m::Any x;
  m::Constant bias;
  const bool is_biased = value->has_one_use() && Patch::match_shared(value, m::Add(x, bias));
  if (!is_biased || !have_same_shape(x, value) || bias->shape() != Shape{x->dim(-1)}) return {value, nullptr};
  patch.consume(*value->producer());
  return {x, bias};
}

}  // namespace cleave::cuda
