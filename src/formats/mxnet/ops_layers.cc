// Dense layers, normalisations and the softmaxes.
#include <cmath>

#include "formats/mxnet/call.h"

namespace cleave::mxnet_format {
namespace {

Values fully_connected(Call& c) {
  Value* x = c.node.flag("flatten", true) && !c.input(0)->has_rank(2) ? c.add(op::Flatten, {c.input(0)}) : c.input(0);
  Value* y = c.add(op::MatMul, {x, c.transpose(c.input(1), {1, 0})});
  return {c.node.flag("no_bias") ? y : c.plus(y, c.input(2))};
}

Values batch_norm(Call& c) {
  const int64_t axis = c.node.integer("axis", 1) == 1 ? 1 : c.axis("axis");
  // 16-bit models keep their statistics in float32.
  Value* x = c.cast(c.input(0), c.input(1)->dtype());
  Value* gain = c.node.flag("fix_gamma", true) ? c.filled(x->dtype(), {c.sizes(c.input(1))}, 1) : c.input(1);
  const double epsilon = c.node.real("eps", 1e-3);
  Value* y = nullptr;
  if (axis == 1) {
    y = c.add(op::BatchNormalization, {x, gain, c.input(2), c.input(3), c.input(4)}, {{attr::kEpsilon, epsilon}});
  } else {
    const auto along_axis = [&](Value* vector) { return c.unsqueeze(vector, iota(1, x->rank() - axis)); };
    Value* scale = c.over(gain, c.add(op::Sqrt, {c.plus(c.input(4), epsilon)}));
    y = c.plus(c.times(c.minus(x, along_axis(c.input(3))), along_axis(scale)), along_axis(c.input(2)));
  }
  return {c.cast(c.node.op.ends_with("WithReLU") ? c.add(op::Relu, {y}) : y, c.input(0)->dtype())};
}

Values layer_norm(Call& c) {
  Ints perm = iota(0, c.input(0)->rank());
  const int64_t axis = c.axis("axis", -1);
  std::swap(perm[axis], perm.back());
  Value* y = c.add(op::LayerNormalization, {c.transpose(c.input(0), perm), c.input(1), c.input(2)},
                   {{attr::kEpsilon, c.node.real("eps", 1e-5)}});
  return {c.transpose(y, perm)};
}

Values instance_norm(Call& c) {
  return {c.add(op::InstanceNormalization, c.inputs, {{attr::kEpsilon, c.node.real("eps", 1e-3)}})};
}

// Version 1 has a gain for each group, and version 2 one for each channel.
Values group_norm(Call& c) {
  const int64_t groups = c.node.integer("num_groups", 1);
  const auto by_channel = [&](Value* vector) {
    Value* copies = c.list({1, c.over(c.size(c.input(0), 1), c.size(vector, 0))});
    return c.reshape(c.add(op::Expand, {c.unsqueeze(vector, {1}), copies}), {-1});
  };
  return {c.add(op::GroupNormalization, {c.input(0), by_channel(c.input(1)), by_channel(c.input(2))},
                {{attr::kNumGroups, groups}, {attr::kEpsilon, c.node.real("eps", 1e-5)}})};
}

Values l2_normalisation(Call& c) {
  Value* x = c.input(0);
  const std::string mode = c.node.text("mode", "instance");
  if (!is_among(mode, "instance channel spatial")) fail("its mode is \"{}\"", mode);
  const Ints axes = mode == "channel" ? Ints{1} : iota(mode == "spatial" ? 2 : 1, x->rank());
  Value* sum = c.reduce(op::ReduceSum, c.times(x, x), axes, true);
  return {c.over(x, c.add(op::Sqrt, {c.plus(sum, c.node.real("eps", 1e-10))}))};
}

Values local_response_norm(Call& c) {
  const Attributes attributes{{attr::kSize, c.node.integer("nsize")},
                              {attr::kAlpha, c.node.real("alpha", 1e-4)},
                              {attr::kBeta, c.node.real("beta", 0.75)},
                              {attr::kBias, c.node.real("knorm", 2)}};
  return {c.add(op::LRN, {c.input(0)}, attributes)};
}

Values softmax(Call& c) {
  const double temperature = c.node.real("temperature", 1) * (c.node.op == "softmin" ? -1 : 1);
  Value* x = c.over(c.input(0), temperature);
  const OpDef& op = c.node.op == "log_softmax" ? op::LogSoftmax : op::Softmax;
  if (!c.node.flag("use_length")) return {c.add(op, {x}, {{attr::kAxis, c.node.integer("axis", -1)}})};
  const int64_t axis = c.axis("axis", -1);
  Value* positions = c.unsqueeze(c.range(c.size(x, axis)), iota(1, x->rank() - axis));
  Value* is_inside = c.apply(op::Less, positions, c.unsqueeze(c.as_i64(c.input(1)), {axis}));
  return {c.where(is_inside, c.add(op, {c.where(is_inside, x, -HUGE_VAL)}, {{attr::kAxis, axis}}), 0)};
}

// By default over all the axes after the batch together.
Values softmax_layer(Call& c) {
  Value* x = c.input(0);
  const bool by_channel = c.node.flag("multi_output") || c.node.text("mode", "") == "channel" || x->has_rank(2);
  if (by_channel || c.node.flag("preserve_shape"))
    return {c.add(op::Softmax, {x}, {{attr::kAxis, by_channel ? 1 : -1}})};
  return {c.reshape(c.add(op::Softmax, {c.add(op::Flatten, {x})}), {c.sizes(x)})};
}

Values dropout(Call& c) {
  if (c.node.text("mode", "training") == "always" && c.node.real("p", 0.5) > 0) fail("it is random at inference too");
  return {c.input(0)};
}

}  // namespace

void add_layer_meanings(Meanings& table) {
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
