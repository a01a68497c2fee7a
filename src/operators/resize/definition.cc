#include "ops/stored/definition.h"
#include "operators/resize/resize.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "ops/window.h"

namespace cleave {
namespace {

namespace stored = abi::resample;

template <int64_t kFirstSpatialAxis>
Types infer_resample(const Node& node) {
  std::optional<Shape> shape = node.input(0)->type().shape;
  if (!shape) return with_shape(node, shape);
  const int64_t axes = std::ssize(*shape) - 2;
  if (axes < 1) fail("the input is {}, expected an image", node.input(0)->type());
  const abi::Reals scales = node.get_or(stored::kScales, {});
  const auto sizes = elements_or_unknowns(node.input(stored::kSizes));
  for (int64_t axis = 0; axis < axes; ++axis) {
    Dim& size = (*shape)[axis + kFirstSpatialAxis];
    if (node.input(stored::kSizes) == nullptr && std::ssize(scales) == axes) {
      size = scaled_size(size, scales[axis]);
    } else {
      size = sizes && std::ssize(*sizes) >= axes ? as_size(sizes->end()[axis - axes]) : Dim::unknown();
    }
  }
  return with_shape(node, shape);
}

// `x` is the node's input with its channels first.
Expr add_resize(const Node& node, Builder& builder, Expr x) {
  const int64_t rank = node.output()->rank();
  Expr scales;
  Expr sizes(builder, node.input(stored::kSizes));
  if (sizes != nullptr) {
    sizes = concat({slice(apply(op::Shape, x), 0, 0, 2), slice(sizes, 0, 2 - rank, INT64_MAX)}, 0);
  } else {
    std::vector<double> factors{1, 1};
    for (const float scale : node.get_or(stored::kScales, {})) factors.push_back(scale);
    scales = constant(builder, Tensor::of_doubles(DType::kF32, {std::ssize(factors)}, factors));
  }
  const Attributes settings{{attr::kMode, node.get(stored::kMode)},
                            {attr::kCoordinateTransformationMode, node.get(stored::kCoordinates)},
                            {attr::kNearestMode, node.get(stored::kNearestMode)},
                            {attr::kCubicCoeffA, node.get(stored::kCubicCoefficient)},
                            {attr::kExcludeOutside, node.get(stored::kExcludeOutside)}};
  return emit(builder, op::Resize, {x, Expr(), scales, sizes}, settings);
}

Values decompose_resample(const Node& node, Builder& builder) {
  const int64_t rank = node.output()->rank();
  const Expr resized = add_resize(node, builder, {builder, add_channels_first(builder, node.input(0), rank)});
  return {apply_epilogue(node, transpose(resized, to_channels_last(rank)))};
}

Values decompose_planes(const Node& node, Builder& builder) {
  return {add_resize(node, builder, {builder, node.input(0)})};
}

const StoredOperators kRegistered{&op::Resample, &op::ResamplePlanes};

}  // namespace

const OpDef op::Resample = stored_operator<abi::kResample, infer_resample<1>>(
    {.traits = kChannelsLast | kHasEpilogue, .decompose = decompose_resample});

const OpDef op::ResamplePlanes =
    stored_operator<abi::kResamplePlanes, infer_resample<2>>({.decompose = decompose_planes});

}  // namespace cleave
