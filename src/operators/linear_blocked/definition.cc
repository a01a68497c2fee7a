#include "operators/linear/definition.h"
#include "operators/linear_blocked/linear_blocked.h"
#include "ops/expr/tensors.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

// As floats, in the order [panels, K, 16].
Expr codes_in_order(Expr packed, bool are_bytes) {
  return are_bytes ? packed.to(DType::kF32) : transpose(concat(halves_of(packed), 3), {0, 1, 3, 2});
}

Values decompose_linear_blocked(const Node& node, Builder& builder) {
  const bool are_bytes = node.is(op::LinearBlockedBytes);
  const int32_t usual_zero_point = are_bytes ? abi::blocked::kByteZeroPoint : abi::blocked::kZeroPoint;
  Values inputs = node.inputs();
  for (const abi::BlockedWeights& ports : {abi::blocked::kWeights, abi::blocked::kGate}) {
    if (node.input(ports.values) == nullptr) continue;
    const int64_t panels = fixed_sizes(*node.input(ports.values), are_bytes ? 3 : 4).front();
    const auto by_block = [&](const abi::Port& port) {
      return unsqueeze(needed_input(builder, node, port).to(DType::kF32), {2});
    };
    const Expr codes = reshape(codes_in_order({builder, node.input(ports.values)}, are_bytes),
                               {panels, -1, abi::kCodeBlock, abi::kPanel});
    const bool has_zero_points = node.input(ports.zero_points) != nullptr;
    const Expr steps = has_zero_points ? codes - by_block(ports.zero_points) : codes - usual_zero_point;
    inputs[ports.values] = reshape(steps * by_block(ports.scales), {panels, -1, abi::kPanel});
    inputs[ports.scales] = nullptr;
    if (has_zero_points) inputs[ports.zero_points] = nullptr;
  }
  return {builder.add(op::Linear, inputs, node.attributes())};
}

const StoredOperators kRegistered{&op::LinearBlocked, &op::LinearBlockedBytes};

}  // namespace

const OpDef op::LinearBlocked = linear_operator<abi::kLinearBlocked>(decompose_linear_blocked);
const OpDef op::LinearBlockedBytes = linear_operator<abi::kLinearBlockedBytes>(decompose_linear_blocked);

}  // namespace cleave
