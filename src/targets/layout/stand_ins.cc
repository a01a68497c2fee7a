#include "targets/layout/stand_ins.h"

#include "analysis/operands.h"
#include "ops/stored/images.h"
#include "targets/layout/layout.h"

namespace cleave {
namespace {

// What a Transpose by this permutation reads, or null if the value comes from no such Transpose.
Value* before_transpose(const Value* value, const Ints& perm) {
  const Node* transpose = value->produced_by(op::Transpose);
  return transpose != nullptr && transpose->get_or(attr::kPerm, {}) == perm ? transpose->input(0) : nullptr;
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

}  // namespace

const std::vector<const OpDef*>& image_operators() {
  static const std::vector<const OpDef*> kOperators{
      &op::Conv,          &op::ConvTranspose,      &op::MaxPool,     &op::AveragePool, &op::GlobalAveragePool,
      &op::GlobalMaxPool, &op::BatchNormalization, &op::DepthToSpace};
  return kOperators;
}

Outcome replace_by_stand_in(const Node& root, Patch& patch) {
  const Value* result = root.output();
  const int64_t rank = result->rank();
  Values inputs = root.inputs();
  Value* source = channels_last_source(inputs[0]);
  inputs[0] = source != nullptr ? source : add_channels_last(patch, inputs[0], rank);
  NodeSpec spec{opaque_op(kStandInDomain, root.op().name), inputs, root.attributes()};
  spec.declared = {{result->dtype(), pick(result->shape(), to_channels_last(rank))}};
  return patch.replace(root, add_channels_first(patch, patch.add_node(std::move(spec)).output(), rank));
}

Rules standard_image_rules() {
  std::vector<const OpDef*> forms;
  for (const OpDef* standard : image_operators()) forms.push_back(&opaque_op(kStandInDomain, standard->name));
  return {{"use-standard-form", "for a GPU, a channels-last operator is the standard one between two Transposes", forms,
           use_standard_form, RuleKind::kLowering},
          {"cancel-layout-transposes",
           "for a GPU, the Transposes between two operators on images cancel",
           {&op::Transpose},
           cancel_layout_transposes,
           RuleKind::kLowering}};
}

}  // namespace cleave
