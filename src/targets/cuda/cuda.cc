#include "targets/cuda/cuda.h"

#include "rules/canonical/operands.h"
#include "targets/cuda/families.h"
#include "targets/layout/layout.h"

namespace cleave {
namespace cuda {

Node& add_contrib(Builder& builder, std::string_view name, Values inputs, Attributes attributes, const Types& outputs) {
  NodeSpec spec{opaque_op("com.microsoft", name), std::move(inputs), std::move(attributes), outputs.size()};
  spec.declared = outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == Type{}) spec.omitted_outputs.push_back(i);
  }
  return builder.add_node(std::move(spec));
}

void require_kernel_type(const Value* value) {
  if (!is_f32_or_f16(value->dtype())) fail("there is no CUDA kernel for {}", value->dtype());
}

BiasedValue take_bias(Patch& patch, Value* value) {
  m::Any x;
  m::Constant bias;
  const bool is_biased = value->has_one_use() && Patch::match_shared(value, m::Add(x, bias));
  if (!is_biased || !have_same_shape(x, value) || bias->shape() != Shape{x->dim(-1)}) return {value, nullptr};
  patch.consume(*value->producer());
  return {x, bias};
}

}  // namespace cuda

Rules cuda_rules() {
  return concatenate(
      {cuda::image_rules(), cuda::attention_rules(), cuda::feed_forward_rules(), cuda::leftover_sum_rules()});
}

void lower_to_cuda(Rewriter& rewriter, const Rules& cleanup) {
  // Once a node is opaque no Transpose passes it, so the layout is settled before the transformer blocks are lowered.
  rewriter.run(concatenate({cleanup, cuda::image_rules(), layout_rules()}), Legality::kDecomposable);
  rewriter.run(concatenate({cuda::attention_rules(), cuda::feed_forward_rules()}), Legality::kDecomposable);
  rewriter.run(cuda::leftover_sum_rules());
}

}  // namespace cleave
