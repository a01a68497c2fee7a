// Dense layers, normalisations and the softmaxes.
#include <cmath>

#include "formats/mxnet/node_context.h"

namespace cleave::mxnet_format {
namespace {

Exprs fully_connected(NodeContext& c) {
  const Expr x = c.node.flag("flatten", true) && !c.input(0)->has_rank(2) ? apply(op::Flatten, c.input(0)) : c.input(0);
  const Expr y = matmul(x, transpose(c.input(1), {1, 0}));
  return {c.node.flag("no_bias") ? y : y + c.input(2)};
}

Exprs batch_norm(NodeContext& c) {
  const int64_t axis = c.node.integer("axis", 1) == 1 ? 1 : c.axis("axis");
  // 16-bit models keep their statistics in float32.
  const Expr x = c.input(0).to(c.input(1)->dtype());
  const Expr gain = c.node.flag("fix_gamma", true) ? full(c, x->dtype(), {c.input(1).sizes()}, 1) : c.input(1);
  const double epsilon = c.node.real("eps", 1e-3);
  Expr y;
  if (axis == 1) {
    y = emit(c, op::BatchNormalization, {x, gain, c.input(2), c.input(3), c.input(4)}, {{attr::kEpsilon, epsilon}});
  } else {
    const auto spread = [&](Expr vector) { return along_axis(vector, axis, x->rank()); };
    const Expr scale = gain / sqrt(c.input(4) + epsilon);
    y = (x - spread(c.input(3))) * spread(scale) + spread(c.input(2));
  }
  return {(c.node.op.ends_with("WithReLU") ? apply(op::Relu, y) : y).to(c.input(0)->dtype())};
}

Exprs layer_norm(NodeContext& c) {
  Ints perm = iota(0, c.input(0)->rank());
  const int64_t axis = c.axis("axis", -1);
  std::swap(perm[axis], perm.back());
  const Expr y = emit(c, op::LayerNormalization, {transpose(c.input(0), perm), c.input(1), c.input(2)},
                      {{attr::kEpsilon, c.node.real("eps", 1e-5)}});
  return {transpose(y, perm)};
}

Exprs instance_norm(NodeContext& c) {
  return {emit(c, op::InstanceNormalization, c.inputs, {{attr::kEpsilon, c.node.real("eps", 1e-3)}})};
}

// Version 1 has a gain for each group, and version 2 one for each channel.
Exprs group_norm(NodeContext& c) {
  const int64_t groups = c.node.integer("num_groups", 1);
  const auto by_channel = [&](Expr vector) {
    const Expr copies = pack(c, {1, c.input(0).size(1) / vector.size(0)});
    return reshape(apply(op::Expand, unsqueeze(vector, {1}), copies), {-1});
  };
  return {emit(c, op::GroupNormalization, {c.input(0), by_channel(c.input(1)), by_channel(c.input(2))},
               {{attr::kNumGroups, groups}, {attr::kEpsilon, c.node.real("eps", 1e-5)}})};
}

Exprs l2_normalisation(NodeContext& c) {
  const Expr x = c.input(0);
  const std::string mode = c.node.text("mode", "instance");
  if (!is_among(mode, "instance channel spatial")) fail("its mode is \"{}\"", mode);
  const Ints axes = mode == "channel" ? Ints{1} : iota(mode == "spatial" ? 2 : 1, x->rank());
  const Expr sum = reduce(op::ReduceSum, x * x, axes, true);
  return {x / sqrt(sum + c.node.real("eps", 1e-10))};
}

Exprs local_response_norm(NodeContext& c) {
  const Attributes attributes{{attr::kSize, c.node.integer("nsize")},
                              {attr::kAlpha, c.node.real("alpha", 1e-4)},
                              {attr::kBeta, c.node.real("beta", 0.75)},
                              {attr::kBias, c.node.real("knorm", 2)}};
  return {emit(c, op::LRN, {c.input(0)}, attributes)};
}

Exprs softmax(NodeContext& c) {
  const double temperature = c.node.real("temperature", 1) * (c.node.op == "softmin" ? -1 : 1);
  const Expr x = c.input(0) / temperature;
  const OpDef& op = c.node.op == "log_softmax" ? op::LogSoftmax : op::Softmax;
  if (!c.node.flag("use_length")) return {emit(c, op, {x}, {{attr::kAxis, c.node.integer("axis", -1)}})};
  const int64_t axis = c.axis("axis", -1);
  const Expr positions = unsqueeze(arange(c, x.size(axis)), iota(1, x->rank() - axis));
  const Expr is_inside = positions < unsqueeze(c.input(1).to(DType::kI64), {axis});
  return {where(is_inside, emit(c, op, {where(is_inside, x, -HUGE_VAL)}, {{attr::kAxis, axis}}), 0)};
}

// By default over all the axes after the batch together.
Exprs softmax_layer(NodeContext& c) {
  const Expr x = c.input(0);
  const bool by_channel = c.node.flag("multi_output") || c.node.text("mode", "") == "channel" || x->has_rank(2);
  if (by_channel || c.node.flag("preserve_shape"))
    return {emit(c, op::Softmax, {x}, {{attr::kAxis, by_channel ? 1 : -1}})};
  return {reshape(apply(op::Softmax, apply(op::Flatten, x)), {x.sizes()})};
}

Exprs dropout(NodeContext& c) {
  if (c.node.text("mode", "training") == "always" && c.node.real("p", 0.5) > 0) fail("it is random at inference too");
  return {c.input(0)};
}

}  // namespace

void add_layer_converters(Converters& table) {
  table.add({
      {"FullyConnected", fully_connected},
      {"BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _contrib_BatchNormWithReLU", batch_norm},
      {"LayerNorm", layer_norm},
      {"InstanceNorm", instance_norm},
      {"GroupNorm", group_norm},
      {"L2Normalization", l2_normalisation},
      {"LRN", local_response_norm},
      {"softmax log_softmax softmin", softmax},
      {"SoftmaxOutput Softmax SoftmaxActivation", softmax_layer},
      {"Dropout", dropout},
  });
}

}  // namespace cleave::mxnet_format
