// A BatchNormalization that no weights took in, as DenseNet has before each Relu, stays inside its channels-last
// region.
#include "rules/fuse/affine.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

// x * scale + shift, by channel  =>  DepthwiseConvolution(x) over single pixels, which also takes in an activation
Outcome lower_scale_and_shift(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant scale, shift;
  m::Op scaled{op::Mul};
  if (!patch.match(root, m::Add(scaled(x, scale), shift)) || !comes_from_image_kernel(x)) return no_match();
  if (x->dtype() != DType::kF32 || x->rank() < 3 || x->rank() > 5) {
    return decline("the input is {}, expected f32 of rank 3, 4 or 5", x->type());
  }
  const auto first = as_affine(&*scaled);
  const auto second = as_affine(&root);
  if (!first || !second) return no_match();
  const Affine affine = first->then(*second);
  if (affine.axis != -1) return decline("the constants do not vary by channel");
  if (const Node* before = x->producer(); before->has(kHasEpilogue) && has_activation(*before) && x->has_one_use())
    return decline("it can join the program of {}", before->describe());
  // A convolution refuses an image without pixels.
  if (product(std::span(x->shape()).subspan(1)).lower_bound() <= 0) return decline("the image may be empty");

  const int64_t channels = x->dim(-1).value();
  const Ints window(x->rank() - 2, 1);
  Ints weights_shape = window;
  weights_shape.push_back(channels);
  const Values inputs{x, patch.constant(affine.scale.to_tensor(DType::kF32, weights_shape)),
                      patch.constant(affine.shift.to_tensor(DType::kF32, {channels}))};
  return patch.replace(root, patch.add(op::DepthwiseConvolution, inputs, {{attr::kKernelShape, window}}));
}

}  // namespace

Rules batch_norm_rules() {
  return {
      spell_out_batch_norm_rule(),
      {"lower-scale-and-shift",
       "a scale and a shift by channel are one pass of the depthwise kernel",
       {&op::Add},
       lower_scale_and_shift,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
  };
}

}  // namespace cleave
