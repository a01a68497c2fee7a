#include "formats/common/emitter.h"

namespace cleave {

Node& Emitter::place(std::unique_ptr<Node> node) {
  if (node->origins().empty()) Graph::set_origins(*node, {origin_});
  for (Value* output : node->outputs()) output->set_label(format("{}/{}", origin_->name, node->op().name));
  return graph().insert(std::move(node), before_);
}

}  // namespace cleave
