// What comes before one of our operators joins it, and is then applied as the kernel reads its input.
#include "operators/group_norm/group_norm.h"
#include "operators/resampling/resampling.h"
#include "targets/cpu/families.h"
#include "tensor/recipes.h"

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
  if (root.get(attr::kKernelShape).size() == 3) return decline("the kernel takes each plane of a volume as an image");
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
  if (provably_less(root.input(0)->dim(-1), abi::kPanel))
    return decline("it has too few channels for Winograd's method");
  patch.consume(*upsampling);
  const Values inputs = inputs_with(root.inputs(), abi::kInput, upsampling->input(0));
  return patch.replace(root,
                       patch.add(op::Convolution, inputs, root.attributes().with({{abi::convolution::kUpsample, 2}})));
}

// activation(image * scale + shift). The scale and the shift may be null.
struct ScaledImage {
  Value* image = nullptr;
  Value* scale = nullptr;
  Value* shift = nullptr;
  abi::Operation activation;
};

// A batch normalisation has become a depthwise convolution over single pixels.
bool scales_channels(const Node& node) {
  return node.is(op::DepthwiseConvolution) && has_dense_window(node, Ints(node.output()->rank() - 2, 1)) &&
         all_equal_to(node.get(attr::kPads), 0) && node.input(abi::epilogue::kResidual) == nullptr &&
         !has_program(node) && node.input(abi::kWeights.values)->constant() != nullptr;
}

// Looks through the nodes that nothing else reads, and consumes them.
ScaledImage find_scaled_image(Value* value, Patch& patch) {
  ScaledImage found{value};
  const auto producer = [&]() -> const Node* {
    const Node* node = found.image->producer();
    return node != nullptr && found.image->has_one_use() && &node->graph() == &patch.graph() ? node : nullptr;
  };
  const Node* node = producer();
  if (node != nullptr && scales_channels(*node)) {
    patch.consume(*node);
    const Tensor& weights = *node->input(abi::kWeights.values)->constant();
    return {node->input(abi::kInput), patch.constant(weights.reshaped({weights.count()})),
            node->input(abi::epilogue::kBias), activation_of(*node)};
  }
  if (const auto activation = node != nullptr ? as_activation(*node) : std::nullopt) {
    patch.consume(*node);
    found = {.image = node->input(0), .activation = *activation};
    node = producer();
  }
  for (const size_t side : {0, 1}) {
    if (node == nullptr || !node->is(op::Mul) || !is_row_of_channels(node->input(1 - side), node->input(side)))
      continue;
    patch.consume(*node);
    return {.image = node->input(side), .scale = node->input(1 - side), .activation = found.activation};
  }
  return found;
}

// Convolution(activation(x * scale + shift))  =>  Convolution<input_activation>(x, scale, shift)
Outcome fuse_input_scale(const Node& root, Patch& patch) {
  const Ints& window = root.get(attr::kKernelShape);
  Value* input = root.input(abi::kInput);
  if (has_prologue(root) || window.size() == 3 || !input->has_shape() || !input->dim(-1).is_constant())
    return no_match();
  const ScaledImage scaled = find_scaled_image(input, patch);
  if (scaled.image == input) return no_match();
  // Winograd's method reads each pixel about once. On a signal it takes every dense window.
  const bool is_signal = window.size() == 1 && root.get(attr::kStrides)[0] == 1 && root.is(op::Convolution);
  const bool suits_winograd = (is_signal || has_dense_window(root, {3, 3})) && input->dim(-1).value() >= abi::kPanel;
  if (!all_equal_to(window, 1) && !suits_winograd) return decline("this window would scale each pixel several times");
  if (root.is(op::ConvolutionInt8) && root.get(abi::int8::kQuantiser) == abi::int8::kDynamic)
    return decline("its quantiser measures the input as it is stored");

  Value* scale = scaled.scale;
  if (scale == nullptr)
    scale =
        patch.constant(broadcast_to(Tensor::of_doubles(DType::kF32, {1}, std::array{1.0}), {input->dim(-1).value()}));
  Values inputs = inputs_with(root.inputs(), abi::convolution::kChannelScale, scale);
  inputs = inputs_with(inputs, abi::convolution::kChannelShift, scaled.shift);
  inputs[abi::kInput] = scaled.image;
  const Attributes activation = activation_attributes(scaled.activation, abi::convolution::kInputActivation);
  return patch.replace(root, patch.add(root.op(), inputs, root.attributes().with(activation)));
}

}  // namespace

Rules input_scale_rules() {
  return {{"fuse-input-scale",
           "a convolution applies a scale for each channel and an activation as it reads its input",
           {&op::Convolution, &op::ConvolutionInt16, &op::ConvolutionInt8},
           fuse_input_scale,
           RuleKind::kFusion,
           /*may_grow_file=*/true}};
}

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
