// What comes before one of our operators joins it, and is then applied as the kernel reads its input.
#include "operators/group_norm/group_norm.h"
#include "operators/resampling/resampling.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

constexpr const abi::NormalisationKeys& kAlone = abi::group_norm::kNorm;
constexpr const abi::NormalisationKeys& kFused = abi::convolution::kNorm;

// Whether it has one entry for each channel of `image`, and either for each image or for all.
bool is_row_of_channels(const Value* operand, const Value* image) {
  if (!operand->has_shape() || !image->has_shape() || image->rank() < 3 || operand->rank() != image->rank())
    return false;
  const Shape& shape = operand->shape();
  const bool is_one_pixel = product(std::span(shape).subspan(1, shape.size() - 2)) == 1;
  return is_one_pixel && shape.back() == image->dim(-1) && (shape[0] == 1 || shape[0] == image->dim(0));
}

// GroupNorm(x + t), with t constant over each image  =>  GroupNorm(x, addend = t)
Outcome fuse_norm_addend(const Node& root, Patch& patch) {
  const Node* sum = root.input(0)->produced_by(op::Add);
  if (sum == nullptr || root.input(kAlone.addend) != nullptr) return no_match();
  for (const size_t side : {0, 1}) {
    Value* image = sum->input(side);
    Value* row = sum->input(1 - side);
    if (!is_row_of_channels(row, image)) continue;
    patch.consume(*sum);
    Value* addend = patch.add(op::Flatten, {row});
    return patch.replace(root, patch.add_like(root, {image, root.input(1), root.input(2), addend}).output());
  }
  return decline("neither operand of the sum is one row of channels for each image");
}

bool has_dense_window(const Node& convolution, const Ints& kernel_shape) {
  const Attributes& attributes = convolution.attributes();
  return attributes.get(attr::kKernelShape) == kernel_shape && all_equal_to(attributes.get(attr::kStrides), 1) &&
         all_equal_to(attributes.get(attr::kDilations), 1);
}

// Convolution(GroupNorm(x))  =>  Convolution<norm_...>(x)
Outcome fuse_norm_into_convolution(const Node& root, Patch& patch) {
  const Node* norm = root.input(0)->produced_by(op::GroupNorm);
  if (norm == nullptr || root.input(kFused.gain) != nullptr) return no_match();
  if (!has_dense_window(root, {3, 3}) && !all_equal_to(root.get(attr::kKernelShape), 1)) {
    return decline("this window would normalise each pixel several times");
  }
  patch.consume(*norm);
  Values inputs = inputs_with(root.inputs(), kFused.addend, norm->input(kAlone.addend));
  inputs[abi::kInput] = norm->input(0);
  inputs[kFused.gain] = norm->input(kAlone.gain);
  inputs[kFused.bias] = norm->input(kAlone.bias);
  const Attributes attributes =
      root.attributes()
          .with({{kFused.groups, norm->get(kAlone.groups)}, {kFused.epsilon, norm->get(kAlone.epsilon)}})
          .with(activation_attributes(activation_of(*norm), kFused.activation));
  return patch.replace(root, patch.add(op::Convolution, inputs, attributes));
}

// Convolution(NearestUpsample(x))  =>  Convolution<upsample=2>(x)
Outcome fuse_upsampling_into_convolution(const Node& root, Patch& patch) {
  const Node* upsampling = root.input(0)->produced_by(op::NearestUpsample);
  if (upsampling == nullptr || root.get(abi::convolution::kUpsample) != 1) return no_match();
  if (upsampling->get(abi::upsample::kFactors) != Ints{2, 2}) return decline("the factors must be 2 and 2");
  if (root.input(kFused.gain) != nullptr) return decline("a normalisation lies between them");
  if (!has_dense_window(root, {3, 3}) || !all_equal_to(root.get(attr::kPads), 1)) {
    return decline("only a 3x3 window with a padding of 1 gains from it");
  }
  patch.consume(*upsampling);
  const Values inputs = inputs_with(root.inputs(), abi::kInput, upsampling->input(0));
  return patch.replace(root,
                       patch.add(op::Convolution, inputs, root.attributes().with({{abi::convolution::kUpsample, 2}})));
}

}  // namespace

Rules prologue_rules() {
  return {
      {"fuse-norm-addend",
       "a sum with one value for each image and channel joins the GroupNorm after it",
       {&op::GroupNorm},
       fuse_norm_addend,
       RuleKind::kFusion},
      {"fuse-norm-into-convolution",
       "a convolution normalises its input as it reads it",
       {&op::Convolution},
       fuse_norm_into_convolution,
       RuleKind::kFusion},
      {"fuse-upsampling-into-convolution",
       "a 3x3 convolution reads the image from before a 2x upsampling",
       {&op::Convolution},
       fuse_upsampling_into_convolution,
       RuleKind::kFusion},
  };
}

}  // namespace cleave
