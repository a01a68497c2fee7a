// Operators on images: [batch, channels, spatial axes...].
#include <cmath>

#include "ops/inference.h"
#include "ops/window.h"

namespace cleave {
namespace {

void normalise_convolution(const Node& node, Attributes& attributes) {
  const Value& weights = *node.input(1);
  if (weights.has_shape() && weights.rank() > 2) {
    if (const auto kernel = to_ints(std::span(weights.shape()).subspan(2))) {
      attributes.set_default({attr::kKernelShape, *kernel});
      if (attributes.get(attr::kKernelShape) != *kernel)
        fail("kernel_shape does not fit the weights {}", weights.type());
    }
  }
  if (attributes.get(attr::kGroup) < 1) fail("group is {}", attributes.get(attr::kGroup));
  if (attributes.has(attr::kKernelShape)) normalise_window(attributes);
}

void normalise_pool(const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); }

// The input's shape, checked against the window's rank. Empty if either is unknown.
std::optional<Shape> image_shape(const Node& node) {
  if (!node.has(attr::kKernelShape)) return std::nullopt;
  const int64_t rank = std::ssize(node.get(attr::kKernelShape)) + 2;
  const Value& input = *node.input(0);
  if (!input.has_shape()) return Type::with_rank(input.dtype(), rank).shape;
  if (input.rank() != rank) fail("the input is {}, expected rank {}", input.type(), rank);
  return input.shape();
}

std::optional<Shape> windowed_shape(const Node& node) {
  std::optional<Shape> shape = image_shape(node);
  for (size_t axis = 2; shape && axis < shape->size(); ++axis) {
    (*shape)[axis] = window_output_size(node.attributes(), axis - 2, (*shape)[axis]);
  }
  return shape;
}

Types infer_conv(const Node& node) {
  std::optional<Shape> shape = windowed_shape(node);
  if (!shape) return with_input_rank(node);
  const Value& weights = *node.input(1);
  if (weights.has_shape()) {
    unify((*shape)[1], weights.dim(1) * node.get(attr::kGroup), "the channels of input and weights");
  }
  (*shape)[1] = weights.has_shape() ? weights.dim(0) : Dim::unknown();
  return with_shape(node, shape);
}

Dim conv_flops(const Node& node) {
  return 2 * product(node.output()->shape()) * product(std::span(node.input(1)->shape()).subspan(1));
}

Types infer_conv_transpose(const Node& node) {
  std::optional<Shape> shape = image_shape(node);
  if (!shape) return with_input_rank(node);
  const Attributes& attributes = node.attributes();
  const Ints& kernel = attributes.get(attr::kKernelShape);
  const Ints extra =
      attributes.has(attr::kOutputPadding) ? attributes.get(attr::kOutputPadding) : Ints(kernel.size(), 0);
  if (extra.size() != kernel.size()) fail("output_padding is {}", to_string(extra));
  (*shape)[1] = node.input(1)->has_shape() ? node.input(1)->dim(1) * attributes.get(attr::kGroup) : Dim::unknown();
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    Dim& size = (*shape)[axis + 2];
    if (attributes.has(attr::kOutputShape) || !attributes.has(attr::kPads)) {
      size = Dim::unknown();
      continue;
    }
    const Ints& pads = attributes.get(attr::kPads);
    const Dim span = Dim(kernel[axis] - 1) * attributes.get(attr::kDilations)[axis] + 1;
    size = (size - 1) * attributes.get(attr::kStrides)[axis] + span + extra[axis] - pads[axis] -
           pads[kernel.size() + axis];
  }
  return with_shape(node, shape);
}

Dim conv_transpose_flops(const Node& node) {
  return 2 * product(node.input(0)->shape()) * product(std::span(node.input(1)->shape()).subspan(1));
}

Types infer_pool(const Node& node) {
  const std::optional<Shape> shape = windowed_shape(node);
  return {Type{node.input(0)->dtype(), shape}, Type{DType::kI64, shape}};
}

Types infer_global_pool(const Node& node) {
  std::optional<Shape> shape = node.input(0)->type().shape;
  for (size_t axis = 2; shape && axis < shape->size(); ++axis) (*shape)[axis] = 1;
  return with_shape(node, shape);
}

Types infer_resize(const Node& node) {
  if (!node.input(0)->has_shape()) return with_shape(node, std::nullopt);
  Shape shape = node.input(0)->shape();
  const Attributes& attributes = node.attributes();
  const Ints axes = attributes.has(attr::kAxes) ? attributes.get(attr::kAxes) : iota(0, std::ssize(shape));
  const Tensor* scales = node.input(2) != nullptr ? node.input(2)->constant() : nullptr;
  const bool by_scales = scales != nullptr && is_float(scales->dtype()) && scales->count() == std::ssize(axes) &&
                         attributes.get(attr::kCoordinateTransformationMode) != "tf_crop_and_resize";
  const auto sizes = elements_or_unknowns(node.input(3));
  const bool by_sizes =
      sizes && sizes->size() == axes.size() && attributes.get(attr::kKeepAspectRatioPolicy) == "stretch";
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = shape[normalise_axis(axes[i], std::ssize(shape))];
    if (by_scales) {
      size = scaled_size(size, scales->to_doubles()[i]);
    } else {
      size = by_sizes ? as_size((*sizes)[i]) : Dim::unknown();
    }
  }
  return with_shape(node, shape);
}

template <bool kToSpace>
Types infer_block_move(const Node& node) {
  const Value& input = *node.input(0);
  const Dim block = node.get(attr::kBlocksize);
  if (block.value() < 1) fail("blocksize is {}", block);
  if (!input.has_rank(4)) return with_input_rank(node);
  const auto grow = [](Dim size, Dim factor, bool grows) { return grows ? size * factor : floor_div(size, factor); };
  return with_shape(node, Shape{input.dim(0), grow(input.dim(1), block * block, !kToSpace),
                                grow(input.dim(2), block, kToSpace), grow(input.dim(3), block, kToSpace)});
}

OpDef convolution(std::string_view name, Types (*infer)(const Node&), Dim (*flops)(const Node&),
                  const AttributeSchema& own = {}) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 3,
          .traits = kComputeBound | kSlidesWindow,
          .attributes = window_attributes()
                            .with({optional(attr::kKernelShape), {attr::kAutoPad, "NOTSET"}, {attr::kGroup, 1}})
                            .with(own),
          .normalise = normalise_convolution,
          .infer = infer,
          .flops = flops};
}

OpDef pool(std::string_view name, const AttributeDef& own) {
  return {.name = name,
          .min_inputs = 1,
          .max_inputs = 1,
          .traits = kSlidesWindow,
          .attributes = window_attributes().with(
              {required(attr::kKernelShape), {attr::kAutoPad, "NOTSET"}, {attr::kCeilMode, false}, own}),
          .normalise = normalise_pool,
          .infer = infer_pool};
}

OpDef of_one_image(std::string_view name, Types (*infer)(const Node&), AttributeSchema attributes = {}) {
  return {.name = name, .min_inputs = 1, .max_inputs = 1, .attributes = std::move(attributes), .infer = infer};
}

}  // namespace

const OpDef op::Conv = convolution("Conv", infer_conv, conv_flops);
const OpDef op::ConvTranspose = convolution("ConvTranspose", infer_conv_transpose, conv_transpose_flops,
                                            {optional(attr::kOutputPadding), optional(attr::kOutputShape)});
const OpDef op::MaxPool = pool("MaxPool", {attr::kStorageOrder, 0});
const OpDef op::AveragePool = pool("AveragePool", {attr::kCountIncludePad, false});
const OpDef op::GlobalAveragePool = of_one_image("GlobalAveragePool", infer_global_pool);
const OpDef op::GlobalMaxPool = of_one_image("GlobalMaxPool", infer_global_pool);
const OpDef op::DepthToSpace =
    of_one_image("DepthToSpace", infer_block_move<true>, {required(attr::kBlocksize), {attr::kMode, "DCR"}});
const OpDef op::SpaceToDepth =
    of_one_image("SpaceToDepth", infer_block_move<false>, {required(attr::kBlocksize), optional(attr::kMode)});

const OpDef op::Resize{.name = "Resize",
                       .min_inputs = 1,
                       .max_inputs = 4,
                       .attributes = {{attr::kAntialias, false},
                                      {attr::kCoordinateTransformationMode, "half_pixel"},
                                      {attr::kCubicCoeffA, -0.75},
                                      {attr::kExcludeOutside, false},
                                      {attr::kExtrapolationValue, 0.0},
                                      {attr::kKeepAspectRatioPolicy, "stretch"},
                                      {attr::kMode, "nearest"},
                                      {attr::kNearestMode, "round_prefer_floor"},
                                      optional(attr::kAxes)},
                       .infer = infer_resize};

}  // namespace cleave
