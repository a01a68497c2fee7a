#include "ops/cpu_parts.h"

#include <array>
#include <cmath>
#include <limits>

#include "ops/cpu_attributes.h"
#include "ops/inference.h"
#include "ops/window.h"

namespace cleave {
namespace {

// An activation whose parameters are the standard operator's own attributes.
struct PlainActivation {
  std::string_view name;
  const OpDef* op;
};

constexpr auto kPlainActivations = std::to_array<PlainActivation>({{"relu", &op::Relu},
                                                                   {"leaky_relu", &op::LeakyRelu},
                                                                   {"sigmoid", &op::Sigmoid},
                                                                   {"hard_sigmoid", &op::HardSigmoid},
                                                                   {"tanh", &op::Tanh},
                                                                   {"swish", &op::Swish},
                                                                   {"hard_swish", &op::HardSwish}});

std::optional<Attributes> as_clip(const Node& clip) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const auto low = clip.input(1) != nullptr ? single_element(clip.input(1)) : -kLargest;
  const auto high = clip.input(2) != nullptr ? single_element(clip.input(2)) : kLargest;
  if (!low || !high || std::isnan(*low) || std::isnan(*high)) return std::nullopt;
  return Attributes{{attr::kActivation, "clip"}, {attr::kActivationAlpha, *low}, {attr::kActivationBeta, *high}};
}

}  // namespace

Ints to_channels_last(int64_t rank) {
  if (rank < 2) fail("a tensor of rank {} has no channels", rank);
  Ints perm = iota(1, rank + 1);
  perm.front() = 0;
  perm.back() = 1;
  return perm;
}

Ints to_channels_first(int64_t rank) { return inverse_permutation(to_channels_last(rank)); }

Value* add_channels_first(Builder& builder, Value* x, int64_t rank) {
  return builder.add(op::Transpose, {x}, {{attr::kPerm, to_channels_first(rank)}});
}

Value* add_channels_last(Builder& builder, Value* x, int64_t rank) {
  return builder.add(op::Transpose, {x}, {{attr::kPerm, to_channels_last(rank)}});
}

AttributeSchema activation_attributes() {
  return {{attr::kActivation, "none"}, optional(attr::kActivationAlpha), optional(attr::kActivationBeta)};
}

std::optional<Attributes> as_activation(const Node& node) {
  if (node.is(op::Clip)) return as_clip(node);
  if (node.is(op::Gelu)) {
    return Attributes{{attr::kActivation, node.get(attr::kApproximate) == "tanh" ? "gelu_tanh" : "gelu"}};
  }
  for (const auto& [name, op] : kPlainActivations) {
    if (!node.is(*op)) continue;
    Attributes result{{attr::kActivation, std::string(name)}};
    for (const Attribute& parameter : op->attributes.defaults()) {
      result.set(Attribute::named("activation_" + parameter.name, node.get(Attr<float>{parameter.name})));
    }
    return result;
  }
  return std::nullopt;
}

Value* add_activation(Builder& builder, const Attributes& attributes, const std::string& prefix, Value* x) {
  const std::string key = prefix + "activation";
  const std::string name = attributes.get_or(Attr<std::string>{key}, "none");
  const auto parameter = [&](const std::string& which) { return attributes.get(Attr<float>{key + "_" + which}); };
  if (name == "none") return x;
  if (name == "gelu") return builder.add(op::Gelu, {x});
  if (name == "gelu_tanh") return builder.add(op::Gelu, {x}, {{attr::kApproximate, "tanh"}});
  if (name == "clip") {
    Value* low = builder.scalar(DType::kF32, parameter("alpha"));
    return builder.add(op::Clip, {x, low, builder.scalar(DType::kF32, parameter("beta"))});
  }
  for (const auto& [known, op] : kPlainActivations) {
    if (known != name) continue;
    Attributes parameters;
    for (const Attribute& wanted : op->attributes.defaults())
      parameters.set(Attribute::named(wanted.name, parameter(wanted.name)));
    return builder.add(*op, {x}, parameters);
  }
  fail("{} is \"{}\"", key, name);
}

Value* add_group_norm(Builder& builder, const Node& node, size_t first_input, const std::string& prefix, Value* x) {
  const Attributes& attributes = node.attributes();
  if (Value* addend = node.input(first_input + 2)) {
    x = builder.add(op::Add, {x, builder.add(op::Unsqueeze, {addend, builder.ints(iota(2, x->rank()))})});
  }
  const Attributes settings{{attr::kNumGroups, attributes.get(Attr<int64_t>{prefix + "groups"})},
                            {attr::kEpsilon, attributes.get(Attr<float>{prefix + "epsilon"})}};
  Value* normed =
      builder.add(op::GroupNormalization, {x, node.input(first_input), node.input(first_input + 1)}, settings);
  return add_activation(builder, attributes, prefix, normed);
}

Value* add_nearest_upsampling(Builder& builder, Value* x, const Ints& factors) {
  std::vector<double> scales{1, 1};
  for (const int64_t factor : factors) scales.push_back(static_cast<double>(factor));
  Value* operand = builder.constant(Tensor::of_doubles(DType::kF32, {std::ssize(scales)}, scales));
  return builder.add(op::Resize, {x, nullptr, operand},
                     {{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}});
}

Shape input_shape_of_rank(const Node& node, int64_t rank) {
  const Value& input = *node.input(0);
  if (input.has_shape() && input.rank() != rank) fail("the input is {}, expected rank {}", input.type(), rank);
  if (input.has_shape()) return input.shape();
  Shape unknown;
  while (std::ssize(unknown) < rank) unknown.push_back(Dim::unknown());
  return unknown;
}

Shape slide_window(const Attributes& attributes, Shape shape) {
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis)
    shape[axis] = window_output_size(attributes, axis - 1, shape[axis]);
  return shape;
}

Attributes window_of(const Attributes& attributes) {
  Attributes window;
  for (const Attr<Ints> key : {attr::kKernelShape, attr::kStrides, attr::kDilations, attr::kPads}) {
    if (attributes.has(key)) window.set({key, attributes.get(key)});
  }
  return window;
}

}  // namespace cleave
