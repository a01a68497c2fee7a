// GroupNormalization, which exporters spell as an InstanceNormalization between two reshapes.
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// One entry for each channel, from a constant that varies only along the channel axis of a value of this rank.
std::optional<Tensor> per_channel(const Tensor& tensor, int64_t rank, int64_t channels) {
  if (tensor.rank() > rank) return std::nullopt;
  if (tensor.count() == 1) return broadcast_to(tensor.reshaped({1}), {channels});
  const int64_t axis = 1 - (rank - tensor.rank());
  if (axis < 0 || tensor.shape()[axis] != channels || tensor.count() != channels) return std::nullopt;
  return tensor.reshaped({channels});
}

// Reshape(InstanceNormalization(Reshape(x, [N, G, -1]), scale, bias), [N, C, ...])
//   =>  GroupNormalization(Reshape(x, [N, C, ...]))
Outcome fuse_group_norm(const Node& root, Patch& patch) {
  m::Any grouped;
  m::Constant scale, bias;
  m::Op norm{op::InstanceNormalization};
  if (!patch.match(root, m::Reshape(norm(grouped, scale, bias)))) return no_match();
  const Node* grouping = grouped->produced_by(op::Reshape);
  if (grouping == nullptr) return no_match();

  const Value* result = root.output();
  if (result->rank() < 3 || result->dim(0) != grouped->dim(0)) return decline("the reshapes must keep the batch");
  const auto channels = result->dim(1).constant();
  const int64_t groups = scale.tensor().count();
  if (!channels || groups == 0 || grouped->dim(1) != groups || bias.tensor().count() != groups ||
      *channels % groups != 0) {
    return decline("{} channels do not make {} groups", result->dim(1), grouped->dim(1));
  }
  // The first reshape may have been merged with one before it.
  Value* x = have_same_shape(grouping->input(0), result) ? grouping->input(0)
                                                         : patch.add_like(root, {grouped, root.input(1)}).output();

  const auto spread = [&](const Tensor& tensor) {
    return patch.constant(
        broadcast_to(tensor.reshaped({groups, 1}), {groups, *channels / groups}).reshaped({*channels}));
  };
  const Attributes attributes{{attr::kNumGroups, groups}, {attr::kEpsilon, norm->get(attr::kEpsilon)}};
  return patch.replace(
      root, patch.add(op::GroupNormalization, {x, spread(scale.tensor()), spread(bias.tensor())}, attributes));
}

// GroupNormalization(x, s, b) * c  =>  GroupNormalization(x, s * c, b * c), and the same for + c
Outcome fold_affine_into_group_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant scale, bias, operand;
  m::Op norm{op::GroupNormalization};
  if (!patch.match(root, m::Head{&root.op()}(norm(x, scale, bias), operand))) return no_match();

  const auto vector = per_channel(operand.tensor(), x->rank(), scale.tensor().count());
  if (!vector || x->dim(1) != vector->count()) return decline("{} does not vary by channel alone", operand->type());
  if (!is_finite(*vector)) return decline("the constant is not finite");
  const bool scales = root.is(op::Mul);
  Value* new_scale = scales ? patch.constant(multiplied(scale.tensor(), *vector)) : scale;
  Value* new_bias = patch.constant(scales ? multiplied(bias.tensor(), *vector) : added(bias.tensor(), *vector));
  return patch.replace(root, patch.add_like(*norm, {x, new_scale, new_bias}).output());
}

}  // namespace

Rules group_norm_rules() {
  // Scale and bias briefly have one entry for each channel beside the exporter's own, which then fold into them.
  return {
      {"fuse-group-norm",
       "InstanceNormalization between reshapes is GroupNormalization",
       {&op::Reshape},
       fuse_group_norm,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
      {"fold-affine-into-group-norm",
       "a scale or shift by channel joins the GroupNormalization before it",
       {&op::Mul, &op::Add},
       fold_affine_into_group_norm,
       RuleKind::kSimplification,
       /*may_grow_file=*/true},
  };
}

}  // namespace cleave
