#include "targets/cpu/tied_embeddings.h"

#include "operators/linear_int4/linear_int4.h"
#include "operators/tied_lookup/tied_lookup.h"
#include "ops/expr/expr.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/embeddings.h"
#include "targets/cpu/families.h"
#include "targets/cpu/packing.h"

namespace cleave {
namespace {

Rule tying(RuleKind kind, const std::function<StoredWeights(const Node& gather, const Node& head)>& weights_of) {
  const auto tie = [=](const Node& root, Patch& patch) {
    const Node* head = head_tied_to(root);
    return head != nullptr ? patch.replace(root, add_tied_lookup(patch, root, weights_of(root, *head))) : no_match();
  };
  return {"share-tied-embedding",
          "a table of embeddings that is also a Linear's weights is read from those",
          {&op::Gather},
          tie,
          kind,
          /*may_grow_file=*/true};
}

}  // namespace

const Node* head_tied_to(const Node& gather) {
  if (!is_embedding(gather)) return nullptr;
  const Tensor& table = *gather.input(0)->constant();
  const Tensor as_head = packed_matrix(table, /*is_transposed=*/true);
  const Node* head = nullptr;
  for_each_node(gather.graph().model().graph(), [&](const Node& node) {
    if (head != nullptr || !node.is(op::Linear) || node.get(abi::kChannels) != table.shape()[0]) return;
    const Tensor* weights = node.input(abi::kWeights.values)->constant();
    if (weights != nullptr && weights->shape() == as_head.shape() && *weights == as_head) head = &node;
  });
  return head;
}

Value* add_tied_lookup(Builder& builder, const Node& gather_node, const StoredWeights& head) {
  const Ints& table = gather_node.input(0)->constant()->shape();
  Values inputs{Expr(builder, gather_node.input(1)).to(DType::kI64)};
  const auto pass_on = [&](size_t place_in_head, size_t place) {
    inputs = inputs_with(inputs, place, builder.constant(head.constants.at(place_in_head)));
  };
  namespace stored = abi::tied_lookup;
  const std::map<int, size_t> place_by_bits{
      {32, stored::kFloats}, {16, stored::kShorts}, {8, stored::kBytes}, {4, stored::kCodes}};
  pass_on(abi::kWeights.values, place_by_bits.at(head.bits));
  if (head.bits != 32) pass_on(abi::int8::kWeights.scales, stored::kScales);
  if (head.bits == 4) pass_on(abi::int4::kWeights.blocks, stored::kBlocks);
  if (head.rotation > 0) pass_on(abi::int8::kSmoothing, stored::kSmoothing);
  return builder.add(op::TiedLookup, inputs,
                     {{stored::kRows, table[0]}, {abi::kChannels, table[1]}, {abi::int8::kRotation, head.rotation}});
}

Rule share_tied_embedding_rule() {
  return tying(RuleKind::kLowering, [](const Node& /*gather*/, const Node& head) {
    return StoredWeights{.constants = {{abi::kWeights.values, *head.input(abi::kWeights.values)->constant()}}};
  });
}

Rule narrow_tied_embedding_rule(const Exemption& exemption) {
  return tying(RuleKind::kQuantisation, [exemption](const Node& gather, const Node& head) {
    for (const Node* reader : {&gather, &head}) {
      if (exemption && !exemption(*reader).empty()) throw_decline("{}", exemption(*reader));
    }
    const auto [values, scales] = int16_matrix(*head.input(abi::kWeights.values)->constant());
    return StoredWeights{.bits = 16,
                         .constants = {{abi::int16::kWeights.values, values}, {abi::int16::kWeights.scales, scales}}};
  });
}

}  // namespace cleave
