// Channels-last regions.
//
// When it loads a file, the runtime puts Transposes around each operator on images, and cancels those that meet others.
// So a file that is channels-last, with the opposite Transposes around those operators, runs with none. It is standard
// ONNX too, which any provider opens.
#include "ops/stored/images.h"

#include "analysis/operands.h"
#include "targets/layout/layout.h"
#include "targets/webgpu/webgpu.h"

namespace cleave::webgpu {
namespace {

const std::vector<const OpDef*>& image_operators() {
  static const std::vector<const OpDef*> kOperators{
      &op::Conv,          &op::ConvTranspose,      &op::MaxPool,     &op::AveragePool, &op::GlobalAveragePool,
      &op::GlobalMaxPool, &op::BatchNormalization, &op::DepthToSpace};
  return kOperators;
}

// What a Transpose by this permutation reads, or null if the value comes from no such Transpose.
Value* before_transpose(const Value* value, const Ints& perm) {
  const Node* transpose = value->produced_by(op::Transpose);
  return transpose != nullptr && transpose->get_or(attr::kPerm, {}) == perm ? transpose->input(0) : nullptr;
}

// Conv(x)  =>  Transpose(channels-last Conv(Transpose(x))), and the same for pools
Outcome use_channels_last_form(const Node& root, Patch& patch) {
  const Value* result = root.output();
  if (!root.input(0)->has_shape() || !result->has_shape() || result->rank() < 3) return no_match();
  if (const std::string reason = why_not(root); !reason.empty()) return decline("{}", reason);
  const int64_t rank = result->rank();
  Values inputs = root.inputs();
  Value* source = channels_last_source(inputs[0]);
  inputs[0] = source != nullptr ? source : add_channels_last(patch, inputs[0], rank);
  NodeSpec spec{opaque_op(kNhwcDomain, root.op().name), inputs, root.attributes()};
  spec.declared = {{result->dtype(), pick(result->shape(), to_channels_last(rank))}};
  return patch.replace(root, add_channels_first(patch, patch.add_node(std::move(spec)).output(), rank));
}

// Channels-last Conv(x)  =>  Transpose(Conv(Transpose(x))), without the Transposes that cancel at once
Outcome use_standard_form(const Node& root, Patch& patch) {
  const int64_t rank = root.output()->rank();
  Values inputs = root.inputs();
  Value* image = before_transpose(inputs[0], to_channels_last(rank));
  inputs[0] = image != nullptr ? image : add_channels_first(patch, inputs[0], rank);
  NodeSpec spec{standard_op(root.op().name), inputs, root.attributes()};
  return patch.replace(root, add_channels_last(patch, patch.add_node(std::move(spec)).output(), rank));
}

// Transpose to channels-first(Transpose to channels-last(x))  =>  x
Outcome cancel_layout_transposes(const Node& root, Patch& patch) {
  const Ints perm = root.get_or(attr::kPerm, {});
  if (perm.size() < 3 || perm != to_channels_first(std::ssize(perm))) return no_match();
  Value* image = before_transpose(root.input(0), to_channels_last(std::ssize(perm)));
  return image != nullptr ? patch.replace(root, image) : no_match();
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

Rules standard_image_rules() {
  std::vector<const OpDef*> forms;
  for (const OpDef* standard : image_operators()) forms.push_back(&opaque_op(kNhwcDomain, standard->name));
  return {{"use-standard-form", "for webgpu, a channels-last operator is the standard one between two Transposes",
           forms, use_standard_form, RuleKind::kLowering},
          {"cancel-layout-transposes",
           "for webgpu, the Transposes between two operators on images cancel",
           {&op::Transpose},
           cancel_layout_transposes,
           RuleKind::kLowering}};
}

}  // namespace cleave::webgpu
