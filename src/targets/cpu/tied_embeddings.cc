#include "targets/cpu/tied_embeddings.h"

#include <bit>

#include "operators/linear_int4/definition.h"
#include "operators/linear_int4/linear_int4.h"
#include "ops/expr/tensors.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/embeddings.h"
#include "targets/cpu/families.h"
#include "targets/cpu/packing.h"

namespace cleave {
namespace {

// Picks columns out of tensors whose first axis counts panels.
class ColumnPicker {
 public:
  explicit ColumnPicker(Expr columns) : panels_(columns / abi::kPanel), lanes_(apply(op::Mod, columns, abi::kPanel)) {}

  // The result has one entry for each column in place of the panels, and 1 in place of the lanes.
  Expr from(const Tensor& packed) const {
    const int64_t axis = std::min<int64_t>(packed.rank() - 1, 2);
    Ints shape = packed.shape();
    shape.front() = shape[axis] = 1;
    const Expr places = expand(unsqueeze(lanes_, iota(1, packed.rank())), {shape});
    const Expr panels = gather(constant(panels_.builder(), packed), 0, panels_);
    return emit(panels_.builder(), op::GatherElements, {panels, places}, {{attr::kAxis, axis}});
  }

 private:
  Expr panels_;
  Expr lanes_;
};

Tensor hadamard_matrix(int64_t size) {
  std::vector<double> signs;
  for (uint64_t i = 0; i < static_cast<uint64_t>(size * size); ++i)
    signs.push_back(std::popcount(i / size & i % size) % 2 == 0 ? 1 : -1);
  return Tensor::of_doubles(DType::kF32, {size, size}, signs);
}

// [columns, K], with K's padding if it has any.
Expr unscaled_columns(const ColumnPicker& picker, const StoredWeights& head) {
  const Tensor& packed = head.constants.at(abi::kWeights.values);
  const Expr values = picker.from(packed);
  if (head.bits != 4) return reshape(values, {-1, packed.count() / packed.shape()[0] / abi::kPanel}).to(DType::kF32);
  return expand_codes(squeeze(values, {2}), squeeze(picker.from(head.constants.at(abi::int4::kWeights.blocks)), {2}));
}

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
  const Expr indices(builder, gather_node.input(1));
  // This counts a negative index from the end, and refuses one that is out of range, as the table did.
  const Expr columns =
      gather(constant(builder, Tensor::of_ints(DType::kI32, {table[0]}, iota(0, table[0]))), 0, indices);
  const ColumnPicker picker(reshape(columns, {-1}));
  Expr rows = unscaled_columns(picker, head);
  if (head.bits != 32) rows = rows * picker.from(head.constants.at(abi::int8::kWeights.scales));
  if (head.rotation > 0) {
    const int64_t padded = rows->dim(1).value();
    const Expr blocks = matmul(reshape(rows, {-1, head.rotation}), constant(builder, hadamard_matrix(head.rotation)));
    const Expr smoothing = constant(builder, head.constants.at(abi::int8::kSmoothing));
    rows = reshape(blocks, {-1, padded});
    rows = padded == table[1] ? rows * smoothing : slice(rows, 1, 0, table[1]) * slice(smoothing, 0, 0, table[1]);
  }
  return reshape(rows, {indices.sizes(), table[1]});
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
