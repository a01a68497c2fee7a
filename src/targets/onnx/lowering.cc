#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

Outcome decompose(const Node& root, Patch& patch) {
  if (root.op().decompose == nullptr || Patch::is_writable(root)) return no_match();
  const Values results = root.op().decompose(root, patch);
  if (results.empty()) return decline("this form of it has no plainer spelling");
  return patch.replace(root, results);
}

}  // namespace

Step decompose_step() {
  const Rule rule{
      "decompose", "an operator that the opset lacks is spelled out", {}, decompose, RuleKind::kDecomposition};
  return {.legality = Legality::kForced, .required = {rule}};
}

void decompose_unwritable_nodes(Rewriter& rewriter) { rewriter.run(decompose_step().required, Legality::kForced); }

std::string obstacle_to_opset(const Model& model, int opset) {
  std::string obstacle;
  for_each_node(model.graph(), [&](const Node& node) {
    if (!obstacle.empty() || node.op().decompose != nullptr) return;
    const std::string reason = model.schemas->why_unwritable(node, opset);
    if (!reason.empty()) obstacle = format("{}: {}", node.describe(), reason);
  });
  return obstacle;
}

}  // namespace cleave
