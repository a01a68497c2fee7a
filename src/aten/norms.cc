// Normalisations.
#include "aten/families.h"

namespace cleave::aten {
namespace {

// The parameter in the data's type, or its neutral value if it is None.
Expr parameter(const Call& c, std::string_view name, const Exprs& sizes, int neutral) {
  return c.has(name) ? c[name].to(c.self().dtype()) : full(sizes, neutral, c.self().dtype());
}

Expr per_channel(const Call& c, std::string_view name, int neutral) {
  return parameter(c, name, {c.self().size(1)}, neutral);
}

// The mean, and one over the deviation.
Exprs statistics(Expr x, const Ints& axes, Expr epsilon) {
  const Expr centre = mean(x, axes, true);
  const Expr centred = x - centre;
  return {centre, 1 / sqrt(mean(centred * centred, axes, true) + epsilon)};
}

Expr standardise(const Call& c, Expr x, const Ints& axes) {
  const Exprs found = statistics(x, axes, c["eps"]);
  return (x - found[0]) * found[1];
}

Expr scale_channels(const Call& c, Expr x) {
  if (c.has("weight")) x = x * along(per_channel(c, "weight", 1), 1, x.rank());
  return c.has("bias") ? x + along(per_channel(c, "bias", 0), 1, x.rank()) : x;
}

Expr by_running_statistics(const Call& c) {
  return emit(op::BatchNormalization,
              {c.self(), per_channel(c, "weight", 1), per_channel(c, "bias", 0), per_channel(c, "running_mean", 0),
               per_channel(c, "running_var", 1)},
              {{attr::kEpsilon, c.real("eps")}});
}

Exprs batch_norm(const Call& c) {
  if (!c.flag("training")) return {by_running_statistics(c)};
  if (c.has("running_mean")) fail("it is in training mode; call the model's eval() before exporting it");
  Ints axes = iota(0, c.self().rank());
  std::erase(axes, 1);
  const Exprs found = statistics(c.self(), axes, c["eps"]);
  return {scale_channels(c, (c.self() - found[0]) * found[1]), flatten(found[0]), flatten(found[1])};
}

Expr instance_norm(const Call& c) {
  if (!c.flag("use_input_stats")) return by_running_statistics(c);
  if (c.self().dtype() == DType::kF64) return scale_channels(c, standardise(c, c.self(), iota(2, c.self().rank())));
  return emit(op::InstanceNormalization, {c.self(), per_channel(c, "weight", 1), per_channel(c, "bias", 0)},
              {{attr::kEpsilon, c.real("eps")}});
}

Exprs group_norm(const Call& c) {
  const Expr x = c.self();
  const Expr groups = c["num_groups"];
  const Expr grouped = reshape(x, {x.size(0), groups, floor_divide(product_of(x.sizes(1, x.rank())), groups)});
  const Exprs found = statistics(grouped, {2}, c["eps"]);
  const Expr y = x.dtype() == DType::kF64 || x.count().is(0)
                     ? scale_channels(c, reshape_like((grouped - found[0]) * found[1], x))
                     : emit(op::GroupNormalization, {x, per_channel(c, "weight", 1), per_channel(c, "bias", 0)},
                            {{attr::kNumGroups, c.integer("num_groups")}, {attr::kEpsilon, c.real("eps")}});
  return {y, squeeze(found[0], {2}), squeeze(found[1], {2})};
}

int64_t first_normalised_axis(const Call& c) { return c.self().rank() - std::ssize(c.numbers("normalized_shape")); }

Exprs layer_norm(const Call& c) {
  const Exprs sizes = c.numbers("normalized_shape");
  const int64_t axis = first_normalised_axis(c);
  const Expr bias = c.has("bias") ? parameter(c, "bias", sizes, 0) : Expr();
  const Expr y = emit(op::LayerNormalization, {c.self(), parameter(c, "weight", sizes, 1), bias},
                      {{attr::kAxis, axis}, {attr::kEpsilon, c.real("eps")}});
  return c.result_count <= 1 ? Exprs{y} : Exprs{y} + statistics(c.self(), iota(axis, c.self().rank()), c["eps"]);
}

Exprs rms_norm(const Call& c) {
  // 16-bit floats are normalised in float32, whose epsilon is then the default.
  const double fallback = epsilon_of(c.self().dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  return {emit(op::RMSNormalization, {c.self(), parameter(c, "weight", c.numbers("normalized_shape"), 1)},
               {{attr::kAxis, first_normalised_axis(c)}, {attr::kEpsilon, c.has("eps") ? c.real("eps") : fallback}})};
}

Ints all_axes_but(Expr x, int64_t kept) {
  Ints axes = iota(0, x.rank());
  std::erase(axes, kept);
  return axes;
}

Exprs weight_norm(const Call& c) {
  // Here -1 asks for the norm of the whole tensor.
  const int64_t kept = c["dim"].is(-1) ? -1 : normalise_axis(c.integer("dim"), c["v"].rank());
  return {c["v"] * (c["g"] / vector_norm(c["v"], 2, all_axes_but(c["v"], kept), true))};
}

Expr renorm(const Call& c) {
  const Expr norm = vector_norm(c.self(), c.real("p"), all_axes_but(c.self(), c.axis()), true);
  return c.self() * where(norm > c["maxnorm"], c["maxnorm"] / (norm + 1e-7), 1);
}

}  // namespace

Lowerings norms_lowerings() {
  return {
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "_batch_norm_no_update"
       "(self, weight?, bias?, running_mean?, running_var?, training=False, momentum, eps, cudnn_enabled?)",
       batch_norm},
      {"instance_norm(self, weight?, bias?, running_mean?, running_var?, use_input_stats, momentum, eps, "
       "cudnn_enabled?)",
       instance_norm},
      {"group_norm(self, num_groups, weight?, bias?, eps=1e-05, cudnn_enabled?)", group_norm},
      {"native_group_norm(self, weight?, bias?, N, C, HxW, num_groups|group, eps)", group_norm},
      {"layer_norm native_layer_norm(self, normalized_shape, weight?, bias?, eps=1e-05, cudnn_enable?)", layer_norm},
      {"rms_norm _fused_rms_norm(self, normalized_shape, weight?, eps?)", rms_norm},
      {"_weight_norm _weight_norm_interface(v, g, dim=0)", weight_norm},
      {"renorm(self, p, dim, maxnorm)", renorm},
  };
}

}  // namespace cleave::aten
