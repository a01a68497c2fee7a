#include "ops/stored/definition.h"
#include "operators/resampling/resampling.h"
#include "ops/stored/images.h"
#include "ops/window.h"

namespace cleave {
namespace {

bool is_global(const Attributes& attributes) { return !attributes.has(attr::kKernelShape); }

void normalise_pool(const Node& /*node*/, Attributes& attributes) {
  if (!is_global(attributes)) normalise_window(attributes);
}

Types infer_pool(const Node& node) {
  const Attributes& attributes = node.attributes();
  if (!is_global(attributes)) {
    const int64_t rank = std::ssize(attributes.get(attr::kKernelShape)) + 2;
    return with_shape(node, slide_window(attributes, input_shape_of_rank(node, rank)));
  }
  std::optional<Shape> shape = node.input(0)->type().shape;
  for (size_t axis = 1; shape && axis + 1 < shape->size(); ++axis) (*shape)[axis] = 1;
  return with_shape(node, shape);
}

Values decompose_pool(const Node& node, Builder& builder) {
  const Attributes& attributes = node.attributes();
  const bool is_max = attributes.get(attr::kMode) == "max";
  const int64_t rank = node.output()->rank();
  Value* x = add_channels_first(builder, node.input(0), rank);
  if (is_global(attributes)) {
    return {add_channels_last(builder, builder.add(is_max ? op::GlobalMaxPool : op::GlobalAveragePool, {x}), rank)};
  }
  Attributes settings = window_of(attributes).with({{attr::kCeilMode, attributes.get(attr::kCeilMode)}});
  if (!is_max) settings.set({attr::kCountIncludePad, attributes.get(attr::kCountIncludePad)});
  return {add_channels_last(builder, builder.add(is_max ? op::MaxPool : op::AveragePool, {x}, settings), rank)};
}

Types infer_upsample(const Node& node) {
  const Ints& factors = node.get(abi::upsample::kFactors);
  Shape shape = input_shape_of_rank(node, std::ssize(factors) + 2);
  for (size_t axis = 0; axis < factors.size(); ++axis) shape[axis + 1] = shape[axis + 1] * factors[axis];
  return with_shape(node, shape);
}

Values decompose_upsample(const Node& node, Builder& builder) {
  const Ints& factors = node.get(abi::upsample::kFactors);
  const int64_t rank = std::ssize(factors) + 2;
  Value* large = repeat_pixels({builder, add_channels_first(builder, node.input(0), rank)}, factors);
  return {add_channels_last(builder, large, rank)};
}

const StoredOperators kRegistered{&op::Pool, &op::NearestUpsample};

}  // namespace

const OpDef op::Pool = stored_operator<abi::kPool, infer_pool>(
    {.traits = kSlidesWindow | kChannelsLast, .normalise = normalise_pool, .decompose = decompose_pool});

const OpDef op::NearestUpsample =
    stored_operator<abi::kNearestUpsample, infer_upsample>({.traits = kChannelsLast, .decompose = decompose_upsample});

}  // namespace cleave
