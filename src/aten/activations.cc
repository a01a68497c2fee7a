// Activations, and the dropouts, which do nothing outside training.
#include "aten/families.h"

namespace cleave::aten {
namespace {

Expr hard_sigmoid(const Call& c) {
  return emit(op::HardSigmoid, {c.self()}, {{attr::kAlpha, 1.0 / 6}, {attr::kBeta, 0.5}});
}

Expr elu(const Call& c) {
  const Expr x = c.self();
  const Expr curve = emit(op::Elu, {x * c["input_scale"]}, {{attr::kAlpha, c.real("alpha")}});
  return (c["input_scale"].is(1) ? curve : where(x > 0, x, curve)) * c["scale"];
}

Expr softplus(const Call& c) {
  // From here on, Softplus gives back its input in float32 anyway.
  constexpr double kHarmlessThreshold = 20;
  const Expr x = c.self() * c["beta"];
  const Expr y = emit(op::Softplus, {x}) / c["beta"];
  return c.real("threshold") >= kHarmlessThreshold ? y : where(x > c["threshold"], c.self(), y);
}

Expr prelu(const Call& c) {
  const Expr x = c.self();
  const Expr slope = x.rank() >= 2 ? along(flatten(c["weight"]), 1, x.rank()) : reshape(c["weight"], {});
  return emit(op::PRelu, {x, slope});
}

Expr glu(const Call& c) {
  const Expr half = floor_divide(c.self().size(c.axis()), 2);
  const Exprs halves = split(c.self(), c.axis(), {half, half});
  return halves[0] * emit(op::Sigmoid, {halves[1]});
}

Expr soft_shrink(const Call& c) {
  const Expr x = c.self();
  return x - clamp(x, -c["lambd"], c["lambd"]);
}

Expr softmax_by(const OpDef& op, const Call& c) {
  const bool widens = c.has("half_to_float") && c.flag("half_to_float");
  return emit(op, {c.self().to(c.dtype_or(widens ? DType::kF32 : c.self().dtype()))}, {{attr::kAxis, c.axis()}});
}

Expr safe_softmax(const Call& c) {
  const Expr weights = softmax_by(op::Softmax, c);
  return where(is_nan(weights), 0, weights);
}

void require_inference(const Call& c) {
  if (c.has("train") && c.flag("train") && c.real("p") != 0) {
    fail("it is in training mode; call the model's eval() before exporting it");
  }
}

Expr dropout(const Call& c) {
  require_inference(c);
  return c.self();
}

Exprs native_dropout(const Call& c) {
  if (!c.has("train") && c.real("p") != 0) fail("it is in training mode; call the model's eval() before exporting it");
  return {dropout(c), full(c.self().sizes(), true, DType::kBool)};
}

Expr random_relu(const Call& c) {
  if (c.flag("training")) fail("it is in training mode; call the model's eval() before exporting it");
  return emit(op::LeakyRelu, {c.self()}, {{attr::kAlpha, (c.real("lower") + c.real("upper")) / 2}});
}

}  // namespace

Expr log_sigmoid(Expr x) { return -emit(op::Softplus, {-x}); }

Lowerings activations_lowerings() {
  return {
      {"relu(self)",
       [](const Call& c) { return is_float(c.self().dtype()) ? emit(op::Relu, {c.self()}) : maximum(c.self(), 0); }},
      {"relu6(self)", [](const Call& c) { return clamp(c.self(), 0, 6); }},
      {"hardtanh(self, min_val=-1, max_val=1)",
       [](const Call& c) { return clamp(c.self(), c["min_val"], c["max_val"]).to(c.self().dtype()); }},
      {"leaky_relu(self, negative_slope=0.01)",
       [](const Call& c) { return emit(op::LeakyRelu, {c.self()}, {{attr::kAlpha, c.real("negative_slope")}}); }},
      {"prelu _prelu_kernel(self, weight)", prelu},
      {"rrelu(self, lower=0.125, upper=0.3333333333333333, training=False)", random_relu},
      {"elu(self, alpha=1, scale=1, input_scale=1)", elu},
      {"celu(self, alpha=1)",
       [](const Call& c) { return emit("Celu", {c.self()}, {{attr::kAlpha, c.real("alpha")}}); }},
      {"selu(self)", [](const Call& c) { return emit(op::Selu, {c.self()}); }},
      {"gelu(self, approximate=none)",
       [](const Call& c) { return emit(op::Gelu, {c.self()}, {{attr::kApproximate, c.text("approximate")}}); }},
      {"silu(self)", [](const Call& c) { return c.self() * emit(op::Sigmoid, {c.self()}); }},
      {"mish(self)", [](const Call& c) { return emit(op::Mish, {c.self()}); }},
      {"glu(self, dim=-1)", glu},
      {"sigmoid special_expit(self)", [](const Call& c) { return emit(op::Sigmoid, {floating(c.self())}); }},
      {"log_sigmoid(self)", [](const Call& c) { return log_sigmoid(c.self()); }},
      {"log_sigmoid_forward(self)", [](const Call& c) { return Exprs{log_sigmoid(c.self())}; }},
      {"tanh(self)", [](const Call& c) { return emit(op::Tanh, {floating(c.self())}); }},
      {"hardsigmoid(self)", hard_sigmoid},
      {"hardswish(self)", [](const Call& c) { return emit(op::HardSwish, {c.self()}); }},
      {"softplus(self, beta=1, threshold=20)", softplus},
      {"softshrink(self, lambd=0.5)", soft_shrink},
      {"hardshrink(self, lambd=0.5)", [](const Call& c) { return where(abs(c.self()) <= c["lambd"], 0, c.self()); }},
      {"threshold(self, threshold, value)",
       [](const Call& c) { return where(c.self() <= c["threshold"], c["value"].to(c.self().dtype()), c.self()); }},
      {"softmax _softmax special_softmax(self, dim, dtype?, half_to_float?)",
       [](const Call& c) { return softmax_by(op::Softmax, c); }, kAlongAxis},
      {"log_softmax _log_softmax special_log_softmax(self, dim, dtype?, half_to_float?)",
       [](const Call& c) { return softmax_by(op::LogSoftmax, c); }, kAlongAxis},
      {"_safe_softmax(self, dim, dtype?, half_to_float?)", safe_softmax, kAlongAxis},
      {"dropout feature_dropout alpha_dropout feature_alpha_dropout(self, p, train)", dropout, kView | kKeepsOrder},
      {"native_dropout(self, p, train?)", native_dropout},
  };
}

}  // namespace cleave::aten
