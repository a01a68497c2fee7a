#include "operators/linear/definition.h"
#include "operators/linear_blocked/linear_blocked.h"
#include "ops/expr/tensors.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

Values decompose_linear_blocked(const Node& node, Builder& builder) {
  Values inputs = node.inputs();
  for (const abi::BlockedWeights& ports : {abi::blocked::kWeights, abi::blocked::kGate}) {
    if (node.input(ports.values) == nullptr) continue;
    const int64_t panels = fixed_sizes(*node.input(ports.values), 4).front();
    const auto by_block = [&](const abi::Port& port) {
      return unsqueeze(needed_input(builder, node, port).to(DType::kF32), {2});
    };
    const Expr words = concat(halves_of({builder, node.input(ports.values)}), 3);
    const Expr codes = reshape(transpose(words, {0, 1, 3, 2}), {panels, -1, abi::kCodeBlock, abi::kPanel});
    const bool has_zero_points = node.input(ports.zero_points) != nullptr;
    const Expr steps = has_zero_points ? codes - by_block(ports.zero_points) : codes - abi::blocked::kZeroPoint;
    inputs[ports.values] = reshape(steps * by_block(ports.scales), {panels, -1, abi::kPanel});
    inputs[ports.scales] = nullptr;
    if (has_zero_points) inputs[ports.zero_points] = nullptr;
  }
  return {builder.add(op::Linear, inputs, node.attributes())};
}

const StoredOperators kRegistered{&op::LinearBlocked};

}  // namespace

const OpDef op::LinearBlocked = linear_operator<abi::kLinearBlocked>(decompose_linear_blocked);

}  // namespace cleave
