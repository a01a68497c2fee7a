#include "formats/common/respelling.h"

#include <algorithm>

#include "base/strings.h"
#include "ir/origin_builder.h"

namespace cleave {

bool respell(Graph& graph, const Respelling& respelling) {
  std::vector<Node*> nodes;
  for_each_node(graph, [&](Node& node) {
    if (!node.has(kOpaque) && node.input(0) != nullptr) nodes.push_back(&node);
  });
  bool has_changed = false;
  for (Node* node : nodes) {
    OriginBuilder builder(*node, node->origins());
    const aten::Recording recording(builder);
    const aten::Exprs results = respelling(*node);
    if (results.empty()) continue;
    for (Value* output : node->outputs()) {
      Value& result = *results.at(output->output_index()).value();
      if (result.producer() != nullptr && std::ranges::count(node->inputs(), &result) == 0) {
        result.set_label(output->label());
        if (output->has_shape()) Graph::set_type(result, output->type());
      }
      Graph::replace_uses(*output, result);
    }
    node->graph().erase(*node);
    has_changed = true;
  }
  return has_changed;
}

void finish_translation(ReadResult& result) {
  Graph& graph = result.model->graph();
  keep_edge_values(graph, result.framework == "PyTorch");
  const std::set<std::string> narrowed = use_types_with_kernels(graph);
  graph.remove_dead_nodes();
  if (narrowed.empty()) return;
  result.warnings.push_back(
      format("ONNX Runtime has no {} for float64, so that is computed in float32", join(narrowed, " or ")));
}

}  // namespace cleave
