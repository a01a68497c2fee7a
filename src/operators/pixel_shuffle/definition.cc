#include "ops/stored/definition.h"
#include "operators/pixel_shuffle/pixel_shuffle.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"

namespace cleave {
namespace {

using abi::pixel_shuffle::kFactors;

Ints crops_of(const Node& node) {
  const size_t length = 2 * node.get(kFactors).size();
  Ints crops = node.get_or(abi::pixel_shuffle::kCrops, Ints(length, 0));
  if (crops.size() != length) fail("crops is {}, expected {} numbers", to_string(crops), length);
  return crops;
}

Types infer_pixel_shuffle(const Node& node) {
  const Ints& factors = node.get(kFactors);
  const Ints crops = crops_of(node);
  Shape shape = input_shape_of_rank(node, std::ssize(factors) + 2);
  for (size_t axis = 0; axis < factors.size(); ++axis) {
    if (factors[axis] < 1) fail("factors is {}", to_string(factors));
    shape[axis + 1] = shape[axis + 1] * factors[axis] - crops[axis] - crops[factors.size() + axis];
    shape.back() = floor_div(shape.back(), factors[axis]);
  }
  return with_shape(node, shape);
}

Values decompose_pixel_shuffle(const Node& node, Builder& builder) {
  const Ints& factors = node.get(kFactors);
  const int64_t axes = std::ssize(factors);
  Expr x(builder, node.input(abi::kInput));
  const Expr sizes = apply(op::Shape, x);
  const Expr channels = slice(sizes, 0, axes + 1, axes + 2) / product(factors);
  // Each axis of the block goes after the same axis of the image.
  Ints perm{0};
  for (int64_t axis = 1; axis <= axes; ++axis) perm.insert(perm.end(), {axis, axes + axis});
  perm.push_back(2 * axes + 1);
  if (axes > 1) x = transpose(reshape(x, {slice(sizes, 0, 0, axes + 1), factors, channels}), perm);
  x = reshape(x, {slice(sizes, 0, 0, 1), slice(sizes, 0, 1, axes + 1) * factors, channels});
  const Ints crops = crops_of(node);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t end = crops[axes + axis];
    if (crops[axis] > 0 || end > 0) x = slice(x, axis + 1, crops[axis], end > 0 ? -end : INT64_MAX);
  }
  return {apply_epilogue(node, x)};
}

const StoredOperators kRegistered{&op::PixelShuffle};

}  // namespace

const OpDef op::PixelShuffle = stored_operator<abi::kPixelShuffle, infer_pixel_shuffle>(
    {.traits = kChannelsLast | kHasEpilogue, .decompose = decompose_pixel_shuffle});

}  // namespace cleave
