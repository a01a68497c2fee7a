#include "targets/openvino/lowering.h"

#include <algorithm>

namespace cleave::openvino {

Lowering::Lowering(const Node& root, Patch& into)
    : Emitter(root.graph(), root.origins().empty() ? std::make_shared<Origin>(Origin{root.output()->label()})
                                                   : root.origins().front()),
      node(root),
      attributes(root.attributes()),
      patch(into) {}

Expr Lowering::layer(Layer kind, const Exprs& operands, Settings settings) {
  return layer_giving({result_type()}, kind, operands, std::move(settings)).front();
}

Exprs Lowering::layer_giving(const Types& types, Layer kind, const Exprs& operands, Settings settings) {
  const Values values = values_of(operands);
  if (std::ranges::count(values, nullptr) > 0) throw_decline("an input is missing");
  const Values outputs =
      named_after_root(patch.add_node({layer_op(kind), values, std::move(settings), types.size()})).outputs();
  // With their contents, which later lowerings may ask for.
  for (size_t i = 0; i < types.size(); ++i) Graph::set_type(*outputs[i], types[i]);
  return exprs_of(*this, outputs);
}

// A builder makes nodes for the graph. Their copies go into the patch instead.
Node& Lowering::place(std::unique_ptr<Node> made) { return named_after_root(patch.add_like(*made, made->inputs())); }

Node& Lowering::named_after_root(Node& added) const {
  Graph::set_origins(added, {origin()});
  for (Value* output : added.outputs()) output->set_label(format("{}/{}", origin()->name, added.op().name));
  return added;
}

const OpDef& layer_op(Layer kind) { return opaque_op(format("opset{}", kind.opset), kind.type); }

}  // namespace cleave::openvino
