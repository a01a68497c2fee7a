#include "ops/stored/definition.h"
#include "operators/recurrent/recurrent.h"
#include "ops/expr/tensors.h"
#include "ops/stored/images.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

namespace stored = abi::recurrent;

int64_t directions_of(const Node& node) { return node.get(stored::kDirection) == "bidirectional" ? 2 : 1; }
int64_t gates_of(const Node& node) { return node.is(op::PackedLstm) ? stored::kLstmGates : stored::kGruGates; }

Types infer_recurrent(const Node& node) {
  const Shape input = input_shape_of_rank(node, 3);
  const Shape state{directions_of(node), input[1], node.get(stored::kHiddenSize)};
  Types types(3, {DType::kF32, state});
  types.front().shape->insert(types.front().shape->begin(), input[0]);
  return types;
}

Dim recurrent_flops(const Node& node) {
  return 2 * gates_of(node) * product(node.output()->shape()) *
         (node.input(0)->dim(-1) + node.get(stored::kHiddenSize));
}

// [panels, K, 16] to [directions, gates * hidden, K]
Expr unpacked(const Node& node, Expr packed) {
  const int64_t k = fixed_sizes(*packed, 3)[1];
  const int64_t directions = directions_of(node);
  const Expr by_gate = reshape(transpose(packed, {0, 2, 1}), {directions * gates_of(node), -1, k});
  return reshape(without_padding(by_gate, 1, node.get(stored::kHiddenSize)), {directions, -1, k});
}

Values decompose_recurrent(const Node& node, Builder& builder) {
  Exprs inputs = exprs_of(builder, node.inputs());
  for (const abi::Port& port : {stored::kInputWeights, stored::kStateWeights})
    inputs[port] = unpacked(node, inputs[port]);
  Attributes settings{{attr::kHiddenSize, node.get(stored::kHiddenSize)},
                      {attr::kDirection, node.get(stored::kDirection)}};
  if (node.is(op::PackedLstm)) return values_of(emit_all(builder, op::LSTM, inputs, settings, 3));
  settings.set({attr::kLinearBeforeReset, node.get(stored::kLinearBeforeReset)});
  return values_of(emit_all(builder, op::GRU, inputs, settings, 2));
}

const StoredOperators kRegistered{&op::PackedLstm, &op::PackedGru};

}  // namespace

const OpDef op::PackedLstm = stored_operator<abi::kLstm, infer_recurrent>(
    {.traits = kComputeBound, .flops = recurrent_flops, .decompose = decompose_recurrent});

const OpDef op::PackedGru = stored_operator<abi::kGru, infer_recurrent>(
    {.traits = kComputeBound, .flops = recurrent_flops, .decompose = decompose_recurrent});

}  // namespace cleave
