// Normalisations, Softmax among them.
#include "ir/model.h"
#include "ops/expr/tensors.h"
#include "ops/inference.h"

namespace cleave {
namespace {

// Statistics of 16-bit floats are taken in float32, as `stash_type` asks.
Expr widened(Expr x) { return bit_width(x->dtype()) == 16 ? x.to(DType::kF32) : x; }

// The axes from "axis" to the last, counted from the end so that they need no rank.
std::optional<Ints> normalised_axes(const Node& node) {
  const int64_t axis = node.get(attr::kAxis);
  if (axis < 0) return iota(axis, 0);
  return node.input(0)->has_shape() ? std::optional(iota(axis - node.input(0)->rank(), 0)) : std::nullopt;
}

// x / sqrt(mean(x * x) + epsilon) * scale
Expr scale_by_root_mean_square(const Node& node, Expr x, const Ints& axes) {
  const Expr unit = x / sqrt(apply(op::ReduceMean, x * x, axes) + node.get(attr::kEpsilon));
  return unit.to(node.input(1)->dtype()) * node.input(1);
}

Values decompose_layer_norm(const Node& node, Builder& builder) {
  const auto axes = normalised_axes(node);
  if (!axes || !node.uses_only_first_output()) return {};
  const Expr x = widened({builder, node.input(0)});
  const Expr scaled = scale_by_root_mean_square(node, x - apply(op::ReduceMean, x, *axes), *axes);
  return {node.input(2) != nullptr ? scaled + node.input(2) : scaled};
}

Values decompose_rms_norm(const Node& node, Builder& builder) {
  const auto axes = normalised_axes(node);
  if (!axes) return {};
  return {scale_by_root_mean_square(node, widened({builder, node.input(0)}), *axes)};
}

Types infer_layer_norm(const Node& node) {
  Type statistics{node.get(attr::kStashType), node.input(0)->type().shape};
  if (statistics.shape) std::fill(statistics.shape->begin() + node.get(attr::kAxis), statistics.shape->end(), 1);
  return {infer_like_input(node)[0], statistics, statistics};
}

Types infer_rms_norm(const Node& node) { return {Type{node.input(1)->dtype(), node.input(0)->type().shape}}; }

// A vector over channels, shaped to broadcast along axis 1.
Value* along_channels(Builder& builder, Value* vector, int64_t rank) {
  Ints shape(rank - 1, 1);
  if (const Tensor* tensor = vector->constant()) {
    shape[0] = tensor->count();
    return builder.constant(tensor->reshaped(shape));
  }
  shape[0] = -1;
  return builder.add(op::Reshape, {vector, builder.ints(shape)});
}

Values decompose_group_norm(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  if (!x->has_shape() || x->rank() < 2) return {};
  const int64_t groups = node.get(attr::kNumGroups);
  const Expr ones = constant(builder, Tensor::filled(x->dtype(), {groups}, 1));
  const Expr zeros = constant(builder, Tensor::filled(x->dtype(), {groups}, 0));
  const Expr grouped = apply(op::Reshape, x, Ints{0, groups, -1});
  const Expr normed =
      emit(builder, op::InstanceNormalization, {grouped, ones, zeros}, {{attr::kEpsilon, node.get(attr::kEpsilon)}});
  const Expr restored = apply(op::Reshape, normed, apply(op::Shape, x));
  const Expr scaled = restored * along_channels(builder, node.input(1), x->rank());
  return {scaled + along_channels(builder, node.input(2), x->rank())};
}

Types infer_group_norm(const Node& node) {
  const int64_t groups = node.get(attr::kNumGroups);
  const Dim channels = node.input(0)->has_shape() ? node.input(0)->dim(1) : Dim::unknown();
  if (groups < 1 || (channels.is_constant() && channels.value() % groups != 0)) {
    fail("{} channels do not make {} groups", channels, groups);
  }
  return infer_like_input(node);
}

Types infer_batch_norm(const Node& node) {
  const Type statistics{node.input(3)->dtype(), node.input(3)->type().shape};
  return {infer_like_input(node)[0], statistics, statistics};
}

// Before opset 13 only the last axis can be normalised alone.
Values decompose_softmax(const Node& node, Builder& builder) {
  if (!node.input(0)->has_shape()) return {};
  Ints swap = iota(0, node.input(0)->rank());
  const int64_t axis = node.get(attr::kAxis);
  if (axis == swap.back()) return {};
  std::swap(swap[axis], swap.back());
  return {transpose(apply(node.op(), transpose({builder, node.input(0)}, swap)), swap)};
}

Values decompose_flat_softmax(const Node& node, Builder& builder) {
  Value* rows = builder.add(op::Flatten, {node.input(0)}, {{attr::kAxis, node.get(attr::kAxis)}});
  Value* normed = builder.add(standard_op(node.get(attr::kFunction)), {rows});
  // A size of 0 must not be read as "copy". Opset 13 has no way to say so.
  const Attributes literal{{attr::kAllowzero, node.graph().model().opset > 13}};
  return {builder.add(op::Reshape, {normed, builder.add(op::Shape, {node.input(0)})}, literal)};
}

OpDef softmax(std::string_view name, uint32_t traits = 0) {
  return {.name = name,
          .min_inputs = 1,
          .max_inputs = 1,
          .traits = traits,
          .attributes = {{attr::kAxis, -1}},
          .normalise = normalise_axis_attribute,
          .infer = infer_like_input,
          .decompose = decompose_softmax};
}

OpDef trailing_norm(std::string_view name, int max_inputs, Types (*infer)(const Node&),
                    Values (*decompose)(const Node&, Builder&)) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = max_inputs,
          .attributes = {{attr::kAxis, -1}, {attr::kEpsilon, 1e-5}, {attr::kStashType, DType::kF32}},
          .normalise = normalise_axis_attribute,
          .infer = infer,
          .decompose = decompose};
}

}  // namespace

const OpDef op::LayerNormalization = trailing_norm("LayerNormalization", 3, infer_layer_norm, decompose_layer_norm);
const OpDef op::RMSNormalization = trailing_norm("RMSNormalization", 2, infer_rms_norm, decompose_rms_norm);
const OpDef op::Softmax = softmax("Softmax");
const OpDef op::LogSoftmax = softmax("LogSoftmax");
const OpDef op::Hardmax = softmax("Hardmax", kDiscontinuous);

const OpDef op::BatchNormalization{
    .name = "BatchNormalization",
    .min_inputs = 5,
    .max_inputs = 5,
    .attributes = {{attr::kEpsilon, 1e-5}, {attr::kMomentum, 0.9}, {attr::kTrainingMode, false}},
    .infer = infer_batch_norm};

const OpDef op::InstanceNormalization{.name = "InstanceNormalization",
                                      .min_inputs = 3,
                                      .max_inputs = 3,
                                      .attributes = {{attr::kEpsilon, 1e-5}},
                                      .infer = infer_like_input};

const OpDef op::GroupNormalization{
    .name = "GroupNormalization",
    .min_inputs = 3,
    .max_inputs = 3,
    .attributes = {{attr::kEpsilon, 1e-5}, {attr::kStashType, DType::kF32}, required(attr::kNumGroups)},
    .infer = infer_group_norm,
    .decompose = decompose_group_norm};

const OpDef op::LpNormalization{.name = "LpNormalization",
                                .min_inputs = 1,
                                .max_inputs = 1,
                                .attributes = {{attr::kAxis, -1}, {attr::kP, 2}},
                                .normalise = normalise_axis_attribute,
                                .infer = infer_like_input};

// Softmax, LogSoftmax or Hardmax (the attribute "function") as before opset 13: over all axes from "axis" on at once.
const OpDef op::FlatSoftmax{.name = "FlatSoftmax",
                            .domain = kNeutralDomain,
                            .min_inputs = 1,
                            .max_inputs = 1,
                            .attributes = {required(attr::kAxis), required(attr::kFunction)},
                            .normalise = normalise_axis_attribute,
                            .infer = infer_like_input,
                            .decompose = decompose_flat_softmax};

}  // namespace cleave
