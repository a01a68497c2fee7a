#include "formats/tensorflow/variables.h"

#include "formats/common/names.h"

namespace cleave::tensorflow_format {
namespace {

// The nodes that run when `root` does.
std::vector<bool> nodes_behind(const FlatGraph& graph, int root) {
  std::vector<bool> is_behind(graph.size());
  for (std::vector<int> pending{root}; !pending.empty();) {
    const int node = pending.back();
    pending.pop_back();
    if (is_behind[node]) continue;
    is_behind[node] = true;
    for (const Edge input : graph[node].inputs) pending.push_back(input.node);
    pending.insert(pending.end(), graph[node].controls.begin(), graph[node].controls.end());
  }
  return is_behind;
}

}  // namespace

bool is_variable(std::string_view op) { return is_among(op, "Variable VariableV2 VarHandleOp"); }

std::string identity_of(const Operation& variable) {
  const std::string shared = variable.definition->text("shared_name");
  return shared.empty() ? variable.name : shared;
}

Variables::Variables(const SavedGraph& saved, const FlatGraph& graph) : saved_(saved) {
  if (!saved.checkpoint) return;
  // A graph may have several savers, which map one variable to different keys.
  const std::vector<bool> restores = saved.restore_node.empty()
                                         ? std::vector<bool>(graph.size(), true)
                                         : nodes_behind(graph, graph.find(saved.restore_node).node);
  for (int node = 0; node < graph.size(); ++node) {
    if (restores[node] && is_among(graph[node].op, "Assign AssignVariableOp")) note_assignment(graph, graph[node]);
  }
}

void Variables::note_assignment(const FlatGraph& graph, const Operation& assignment) {
  if (assignment.inputs.size() != 2) return;
  const Operation& variable = graph[graph.behind_identities(assignment.inputs[0]).node];
  const Edge value = graph.behind_identities(assignment.inputs[1]);
  const Operation& restore = graph[value.node];
  if (!is_variable(variable.op) || restore.op != "RestoreV2" || restore.inputs.size() != 3) return;
  const auto listed = [&](size_t input) {
    const Operation& list = graph[graph.behind_identities(restore.inputs[input]).node];
    return list.op == "Const" ? list.definition->string_element("value", value.port) : "";
  };
  stored_.try_emplace(variable.name, listed(1), listed(2));
}

Tensor Variables::value_of(const Operation& variable) const {
  if (!saved_.checkpoint) fail("the graph is not frozen, and no checkpoint was found; give it with --checkpoint");
  const auto found = stored_.find(variable.name);
  const Stored stored = found != stored_.end() ? found->second : Stored{identity_of(variable)};
  Tensor value = saved_.checkpoint->read(stored.key, stored.part);
  const NodeDef& definition = *variable.definition;
  Type declared{definition.dtype("dtype"), definition.shape("shape")};
  if (declared.shape && declared.shape->empty()) declared.shape.reset();  // Old graphs say so for "unknown".
  if (contradicts(declared, Type::of(value))) {
    fail("it is {}, but \"{}\" in the checkpoint is {}", declared, stored.key,
         Type{value.dtype(), to_shape(value.shape())});
  }
  return value;
}

}  // namespace cleave::tensorflow_format
