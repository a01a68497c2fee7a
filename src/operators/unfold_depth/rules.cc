// A convolution takes in the UnfoldDepth before it, whose result is several times as large as the volume.
#include "operators/unfold_depth/unfold_depth.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

// Convolution(UnfoldDepth(x))  =>  Convolution<depth_window, depth_taps>(x)
Outcome fuse_unfolding(const Node& root, Patch& patch) {
  const Node* unfolding = root.input(abi::kInput)->produced_by(op::UnfoldDepth);
  if (unfolding == nullptr || has_prologue(root)) return no_match();
  if (root.is(op::ConvolutionInt8) && root.get(abi::int8::kQuantiser) == abi::int8::kDynamic)
    return decline("its quantiser measures the input as it is stored");
  // It is not consumed, since convolutions that share it should each unfold for themselves.
  const Values inputs = inputs_with(root.inputs(), abi::kInput, unfolding->input(abi::kInput));
  return patch.replace(root, patch.add(root.op(), inputs, root.attributes().with(unfolding->attributes())));
}

}  // namespace

Rules unfold_depth_rules() {
  return {{"fuse-unfolding",
           "a convolution of a volume unfolds a few planes at a time",
           {&op::Convolution, &op::ConvolutionInt16, &op::ConvolutionInt8},
           fuse_unfolding,
           RuleKind::kFusion}};
}

}  // namespace cleave
