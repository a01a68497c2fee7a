// Channels-last regions.
//
// When it loads a file, the runtime puts Transposes around each operator on images, and cancels those that meet others.
// So a file that is channels-last, with the opposite Transposes around those operators, runs with none. It is standard
// ONNX too, which any provider opens.
#include "analysis/operands.h"
#include "targets/layout/stand_ins.h"
#include "targets/webgpu/webgpu.h"

namespace cleave::webgpu {
namespace {

// Conv(x)  =>  Transpose(channels-last Conv(Transpose(x))), and the same for pools
Outcome use_channels_last_form(const Node& root, Patch& patch) {
  const Value* result = root.output();
  if (!root.input(0)->has_shape() || !result->has_shape() || result->rank() < 3) return no_match();
  if (const std::string reason = why_not(root); !reason.empty()) return decline("{}", reason);
  return replace_by_stand_in(root, patch);
}

// A GroupNormalization's x * gain + bias  =>  BatchNormalization with a mean of 0 and a variance of 1
Outcome scale_in_one_kernel(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant gain, bias;
  if (!patch.match(root, m::Add(m::Mul(x, gain), bias))) return no_match();
  const Node* reshape = x->produced_by(op::Reshape);
  if (reshape == nullptr || reshape->input(0)->produced_by(op::InstanceNormalization) == nullptr) return no_match();
  if (!x->has_shape() || x->rank() < 3 || !x->dim(1).is_constant()) return no_match();
  Ints by_channel(x->rank(), 1);
  const int64_t channels = by_channel[1] = x->dim(1).value();
  Values inputs{x};
  for (const Tensor& vector : {gain.tensor(), bias.tensor()}) {
    if (vector.rank() > x->rank() || with_rank(vector, x->rank()).shape() != by_channel) return no_match();
    inputs.push_back(patch.constant(vector.reshaped({channels})));
  }
  for (const double statistic : {0, 1})
    inputs.push_back(patch.constant(Tensor::filled(x->dtype(), {channels}, statistic)));
  return patch.replace(root, patch.add(op::BatchNormalization, inputs, {{attr::kEpsilon, 0.0}}));
}

// GroupNormalization  =>  InstanceNormalization of the groups, with a gain and a bias that a layer after it may take in
Outcome spell_out_group_norm(const Node& root, Patch& patch) {
  const Value* x = root.input(0);
  if (x->has_shape() && x->rank() >= 3 && x->dim(1) == root.get(attr::kNumGroups)) {
    return patch.replace(
        root, patch.add(op::InstanceNormalization, root.inputs(), {{attr::kEpsilon, root.get(attr::kEpsilon)}}));
  }
  const Values results = root.op().decompose(root, patch);
  return results.empty() ? decline("its rank is not known") : patch.replace(root, results);
}

}  // namespace

Rules group_norm_rules() {
  return {{"spell-out-group-norm",
           "for webgpu, a GroupNormalization is an InstanceNormalization of its groups",
           {&op::GroupNormalization},
           spell_out_group_norm,
           RuleKind::kDecomposition,
           /*may_grow_file=*/true}};
}

Rules image_rules() {
  return {{"scale-in-one-kernel",
           "for webgpu, the gain and the bias of a GroupNormalization are one BatchNormalization",
           {&op::Add},
           scale_in_one_kernel,
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"use-channels-last-form", "for webgpu, an operator on images runs channels-last", image_operators(),
           use_channels_last_form, RuleKind::kLowering}};
}

}  // namespace cleave::webgpu
