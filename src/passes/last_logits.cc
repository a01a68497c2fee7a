#include "passes/last_logits.h"

#include <algorithm>

#include "base/error.h"
#include "ops/expr/tensors.h"
#include "ops/foreign.h"

namespace cleave {
namespace {

// The one computed input of a node that treats each token alike and by itself. Empty for any other node.
std::optional<size_t> tokens_input_of(const Node& node) {
  const bool is_blocked_product = node.is(matmul_nbits());
  if (!node.has(kElementwise) && !node.is(op::MatMul) && !is_blocked_product) return std::nullopt;
  std::optional<size_t> found;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value* input = node.input(i);
    if (input == nullptr) continue;
    if (input->has_rank(3) && input->constant() == nullptr && !found) {
      found = i;
    } else if (!is_blocked_product && (!input->has_shape() || input->rank() > (node.is(op::MatMul) ? 2 : 1))) {
      return std::nullopt;
    }
  }
  return node.has(kElementwise) || found == 0 ? found : std::nullopt;
}

}  // namespace

void keep_last_logits(Graph& graph) {
  const size_t output = std::ranges::find(graph.output_ports(), "logits", &Port::name) - graph.output_ports().begin();
  if (output == graph.outputs().size() || !graph.outputs()[output]->has_rank(3))
    fail("--last-logits needs an output \"logits\" of the shape [batch, tokens, vocabulary]");
  Node* reader = &graph.return_node();
  size_t index = output;
  while (reader->input(index)->producer() != nullptr && reader->input(index)->has_one_use()) {
    Node* producer = reader->input(index)->producer();
    const std::optional<size_t> earlier = tokens_input_of(*producer);
    if (!earlier) break;
    reader = producer;
    index = *earlier;
  }
  GraphBuilder builder(*reader);
  Graph::set_input(*reader, index, gather({builder, reader->input(index)}, 1, Ints{-1}));
  graph.output_port(output).declaration.clear();
}

}  // namespace cleave
