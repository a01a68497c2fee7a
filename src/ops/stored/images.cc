#include "ops/stored/images.h"

#include "base/error.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/window.h"

namespace cleave {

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

Expr normalise_groups(Expr image, const Node& node, const abi::NormalisationKeys& keys) {
  Builder& builder = image.builder();
  if (Value* addend = node.input(keys.addend)) image = image + unsqueeze({builder, addend}, iota(2, image->rank()));
  const Attributes settings{{attr::kNumGroups, node.get(keys.groups)}, {attr::kEpsilon, node.get(keys.epsilon)}};
  const Expr normed =
      emit(builder, op::GroupNormalization, {image, node.input(keys.gain), node.input(keys.bias)}, settings);
  return apply_operation(activation_of(node, keys.activation), normed);
}

Expr repeat_pixels(Expr image, const Ints& factors) {
  std::vector<double> scales{1, 1};
  for (const int64_t factor : factors) scales.push_back(static_cast<double>(factor));
  const Expr operand = constant(image.builder(), Tensor::of_doubles(DType::kF32, {std::ssize(scales)}, scales));
  return emit(image.builder(), op::Resize, {image, Expr(), operand},
              {{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}});
}

Expr with_padding(const Node& node, Expr image) {
  const Ints& pads = node.get(attr::kPads);
  if (all_equal_to(pads, 0)) return image;
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  return pad(image, {0, Ints(pads.begin(), middle), 0, 0, Ints(middle, pads.end()), 0});
}

Exprs pixels_under_taps(const Node& node, Expr padded) {
  Exprs taps{padded};
  for (int64_t axis = 0; axis < std::ssize(node.get(attr::kKernelShape)); ++axis) {
    const int64_t size = node.get(attr::kKernelShape)[axis];
    const int64_t stride = node.get(attr::kStrides)[axis];
    const int64_t dilation = node.get(attr::kDilations)[axis];
    if (size == 1 && stride == 1) continue;
    for (const Expr image : std::exchange(taps, {})) {
      for (int64_t tap = 0; tap < size; ++tap) {
        const int64_t end = tap + 1 < size ? (tap + 1 - size) * dilation : INT64_MAX;
        taps.push_back(slice(image, axis + 1, tap * dilation, end, stride));
      }
    }
  }
  return taps;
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
