// The common losses, for models that score their own results.
#include "aten/families.h"

namespace cleave::aten {
namespace {

enum Reduction : uint8_t { kNone, kMean, kSum };

Expr reduced_losses(const Call& c, Expr losses, Expr total_weight = {}) {
  if (c.integer("reduction") == kNone) return losses;
  const Expr total = sum(flatten(losses), {0});
  return c.integer("reduction") == kSum ? total : total / (total_weight ? total_weight : losses.count());
}

Expr weighted(const Call& c, Expr losses) { return c.has("weight") ? losses * c["weight"] : losses; }
Expr gap(const Call& c) { return abs(c.self() - c["target"]); }

Expr huber(Expr distance, Expr delta) {
  return where(distance < delta, distance * distance * 0.5, (distance - delta * 0.5) * delta);
}

Expr smooth_l1(const Call& c) {
  return reduced_losses(c, c["beta"].is(0) ? gap(c) : huber(gap(c), c["beta"]) / c["beta"]);
}

Expr binary_cross_entropy(const Call& c) {
  const auto bounded_log = [](Expr x) { return maximum(log(x), -100); };
  const Expr target = c["target"];
  return reduced_losses(c, weighted(c, (target - 1) * bounded_log(1 - c.self()) - target * bounded_log(c.self())));
}

Expr binary_cross_entropy_with_logits(const Call& c) {
  const Expr target = c["target"];
  const Expr positive = c.has("pos_weight") ? target * c["pos_weight"] : target;
  return reduced_losses(c, weighted(c, (target - 1) * log_sigmoid(-c.self()) - positive * log_sigmoid(c.self())));
}

int64_t class_axis(const Call& c) { return c.self().rank() > 1 ? 1 : 0; }

Exprs negative_log_likelihood(const Call& c, Expr log_odds) {
  const int64_t axis = class_axis(c);
  const Expr is_ignored = equal(c["target"], c["ignore_index"]);
  const Expr target = where(is_ignored, 0, c["target"]);
  const Expr class_weight = c.has("weight") ? take(c["weight"], 0, target) : Expr(1).to(log_odds.dtype());
  const Expr total_weight = sum(flatten(where(is_ignored, 0, class_weight)), {0});
  const Expr picked = squeeze(take_along(log_odds, axis, unsqueeze(target, axis)), {axis});
  return {reduced_losses(c, where(is_ignored, 0, -picked * class_weight), total_weight), total_weight};
}

Expr cross_entropy(const Call& c) {
  if (!c["label_smoothing"].is(0)) fail("label smoothing is not supported");
  const int64_t axis = class_axis(c);
  Expr log_odds = emit(op::LogSoftmax, {c.self()}, {{attr::kAxis, axis}});
  if (!is_float(c["target"].dtype())) return negative_log_likelihood(c, log_odds).front();
  if (c.has("weight")) log_odds = log_odds * along(c["weight"], axis, log_odds.rank());
  return reduced_losses(c, -sum(log_odds * c["target"], {axis}));
}

}  // namespace

Lowerings losses_lowerings() {
  return {
      {"l1_loss(self, target, reduction=1)", [](const Call& c) { return reduced_losses(c, gap(c)); }},
      {"mse_loss(self, target, reduction=1)", [](const Call& c) { return reduced_losses(c, gap(c) * gap(c)); }},
      {"smooth_l1_loss(self, target, reduction=1, beta=1.0)", smooth_l1},
      {"huber_loss(self, target, reduction=1, delta=1.0)",
       [](const Call& c) { return reduced_losses(c, huber(gap(c), c["delta"])); }},
      {"binary_cross_entropy(self, target, weight?, reduction=1)", binary_cross_entropy},
      {"binary_cross_entropy_with_logits(self, target, weight?, pos_weight?, reduction=1)",
       binary_cross_entropy_with_logits},
      {"nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward"
       "(self, target, weight?, reduction=1, ignore_index=-100)",
       [](const Call& c) { return negative_log_likelihood(c, c.self()); }},
      {"cross_entropy_loss(self, target, weight?, reduction=1, ignore_index=-100, label_smoothing=0)", cross_entropy},
  };
}

}  // namespace cleave::aten
