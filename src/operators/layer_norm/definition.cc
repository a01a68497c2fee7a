#include "ops/stored/definition.h"
#include "operators/layer_norm/layer_norm.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"

namespace cleave {
namespace {

namespace stored = abi::layer_norm;

Types infer_layer_norm(const Node& node) { return Types(2, infer_like_input(node)[0]); }

Values decompose_layer_norm(const Node& node, Builder& builder) {
  const Attributes settings{{attr::kEpsilon, node.get(stored::kEpsilon)}};
  const Expr sum = plus_input({builder, node.input(abi::kInput)}, node, stored::kResidual);
  Value* gain = node.input(stored::kGain);
  if (is_modulated(node)) {
    const OpDef& norm = node.get(stored::kCentre) ? op::LayerNormalization : op::RMSNormalization;
    const Expr unit = emit(builder, norm, {sum, full(builder, DType::kF32, {sum.size(-1)}, 1)}, settings);
    return {plus_input(unit * gain, node, stored::kBias), sum};
  }
  if (node.get(stored::kCentre))
    return {emit(builder, op::LayerNormalization, {sum, gain, node.input(stored::kBias)}, settings), sum};
  return {plus_input(emit(builder, op::RMSNormalization, {sum, gain}, settings), node, stored::kBias), sum};
}

const StoredOperators kRegistered{&op::LayerNorm};

}  // namespace

bool is_modulated(const Node& norm) {
  const Value* bias = norm.input(abi::layer_norm::kBias);
  return !norm.input(abi::layer_norm::kGain)->has_rank(1) || (bias != nullptr && !bias->has_rank(1));
}

const OpDef op::LayerNorm = stored_operator<abi::kLayerNorm, infer_layer_norm>({.decompose = decompose_layer_norm});

}  // namespace cleave
