#include "formats/tensorflow/interface.h"

#include <algorithm>

#include "formats/common/names.h"
#include "formats/tensorflow/scope.h"

namespace cleave::tensorflow_format {
namespace {

Type declared_type(const Operation& placeholder, const GraphDef& graph) {
  constexpr int64_t kFirstVersionWithScalars = 22;
  const NodeDef& node = *placeholder.definition;
  Type type{node.dtype("dtype"), node.shape("shape")};
  const bool may_be_unknown = placeholder.op == "Placeholder" && graph.producer_version() < kFirstVersionWithScalars;
  if (may_be_unknown && type.shape && type.shape->empty()) type.shape.reset();
  return type;
}

// Whether the node trains, saves, logs or checks, and so is neither an output nor a reason for its inputs to be none.
bool is_upkeep(const Operation& operation) {
  const std::string& op = operation.op;
  const bool is_gradient =
      operation.name.starts_with("gradients") || operation.name.find("/gradients/") != std::string::npos;
  return is_gradient || op.starts_with("Assign") || op.find("Apply") != std::string::npos || op.ends_with("Summary") ||
         op.ends_with("SummaryV2") || is_among(op, "NoOp Assert Save SaveV2 SaveSlices PrintV2 ControlTrigger");
}

int output_count_of(const Operation& operation) {
  if (operation.op == "IdentityN") return static_cast<int>(operation.inputs.size());
  constexpr int64_t kMostOutputs = 1024;
  const int64_t stated = operation.definition->integer(operation.op == "Unpack" ? "num" : "num_split", 1);
  return operation.op == "TopKV2" ? 2 : static_cast<int>(std::clamp<int64_t>(stated, 1, kMostOutputs));
}

// The nodes that depend on a numeric input and not on upkeep.
std::vector<bool> computed_from_inputs(const FlatGraph& graph) {
  std::vector<std::vector<int>> readers(graph.size());
  std::vector<int> pending;
  for (int node = 0; node < graph.size(); ++node) {
    for (const Edge input : graph[node].inputs) readers[input.node].push_back(node);
    const bool is_input = is_placeholder(graph[node].op) || graph[node].op == "PlaceholderWithDefault";
    if (graph[node].op == kCutOp || (is_input && is_numeric(graph[node].definition->dtype("dtype"))))
      pending.push_back(node);
  }
  std::vector<bool> is_computed(graph.size());
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    for (const int reader : readers[node]) {
      if (!is_computed[reader] && !is_upkeep(graph[reader])) pending.push_back(reader);
      is_computed[reader] = !is_upkeep(graph[reader]);
    }
  }
  return is_computed;
}

// The file's own nodes that compute from the inputs what nothing reads.
Edges infer_outputs(const FlatGraph& graph, int own_node_count) {
  std::vector<bool> is_output = computed_from_inputs(graph);
  for (int node = 0; node < graph.size(); ++node) {
    const Operation& reader = graph[node];
    if (is_upkeep(reader) && reader.op != "Assert" && !reader.op.starts_with("Assign")) continue;
    for (const Edge input : reader.inputs) is_output[input.node] = false;
    for (const int control : reader.controls) is_output[control] = false;
  }
  Edges outputs;
  Edges leftovers;
  for (int node = 0; node < own_node_count; ++node) {
    const Operation& operation = graph[node];
    if (!is_output[node] || graph[graph.behind_identities({node}).node].op.ends_with("Switch")) continue;
    // Every variable of a loop and result of a conditional has such a node, whether it was wanted or not.
    Edges& found = is_among(operation.op, "Exit Merge") ? leftovers : outputs;
    for (int port = 0; port < output_count_of(operation); ++port) found.push_back({node, port});
  }
  if (outputs.empty() && leftovers.empty()) fail("no node of the graph looks like an output; name one with --output");
  return outputs.empty() ? leftovers : outputs;
}

class InterfaceBuilder {
 public:
  InterfaceBuilder(FlatGraph& graph, const SavedGraph& saved) : graph_(graph), saved_(saved) {}

  Interface build(const Translation& translation) {
    for (const std::string& name : translation.output_names()) add_output(name);
    for (const SignatureTensor& output : saved_.outputs) {
      if (translation.output_names().empty()) add_output(output.key);
    }
    // A signature's input is kept even if nothing reads it, unless the user has cut the graph.
    const bool is_whole = translation.output_names().empty() &&
                          std::ranges::all_of(translation.input_edits(), [&](const InputEdit& edit) {
                            return std::ranges::count(saved_.inputs, edit.name, &SignatureTensor::key) > 0;
                          });
    for (const SignatureTensor& input : saved_.inputs) {
      Interface::Input& found = input_at(graph_.find(input.tensor));
      found = {found.node, input.key, input.type.shape ? input.type : found.type, nullptr, is_whole};
    }
    for (const InputEdit& edit : translation.input_edits()) edited_input(edit.name).edit = &edit;
    for (int node = 0; node < graph_.size(); ++node) {
      if (is_placeholder(graph_[node].op)) input_at({node});
    }
    if (interface_.outputs.empty()) {
      for (const Edge edge : infer_outputs(graph_, static_cast<int>(saved_.graph->nodes().size()))) {
        interface_.outputs.push_back({graph_.name_of(edge), edge});
      }
    }
    return std::move(interface_);
  }

 private:
  void add_output(const std::string& name) {
    const auto keyed = std::ranges::find(saved_.outputs, name, &SignatureTensor::key);
    const bool is_key = keyed != saved_.outputs.end();
    const Edge edge = graph_.find(is_key ? keyed->tensor : name);
    interface_.outputs.push_back({is_key ? name : graph_.name_of(edge), edge});
  }

  Interface::Input& add_input(int node, const std::string& name, const Type& type) {
    return interface_.inputs.emplace_back(Interface::Input{node, name, type});
  }

  int add_cut(Edge behind) { return graph_.add({graph_.name_of(behind), std::string(kCutOp), nullptr, {behind}}); }

  Interface::Input& input_at(Edge edge) {
    if (const auto found = inputs_by_edge_.find(edge); found != inputs_by_edge_.end()) {
      return interface_.inputs[found->second];
    }
    inputs_by_edge_[edge] = interface_.inputs.size();
    const Operation& operation = graph_[edge.node];
    const bool is_declared = is_placeholder(operation.op) || operation.op == "PlaceholderWithDefault";
    const Type type = is_declared ? declared_type(operation, *saved_.graph) : Type{};
    if (is_placeholder(operation.op)) return add_input(edge.node, operation.name, type);
    const Edge cut{add_cut(edge)};
    graph_.redirect(edge, cut);
    for (Interface::Output& output : interface_.outputs) output.edge = output.edge == edge ? cut : output.edge;
    return add_input(cut.node, graph_.name_of(edge), type);
  }

  // A key of the signature, NODE or NODE:PORT for an output, or PORT:NODE for one input of one node.
  Interface::Input& edited_input(const std::string& name) {
    const auto keyed = std::ranges::find(saved_.inputs, name, &SignatureTensor::key);
    if (keyed != saved_.inputs.end()) return input_at(graph_.find(keyed->tensor));
    const auto port = parse_input_port(name);
    if (!port) return input_at(graph_.find(name));
    const int node = graph_.find(port->node).node;
    if (port->index >= graph_[node].inputs.size()) {
      fail("\"{}\" has {} inputs, so it has no input {}", port->node, graph_[node].inputs.size(), port->index);
    }
    const int cut = add_cut(graph_[node].inputs[port->index]);
    graph_.set_input(node, port->index, {cut});
    return add_input(cut, name, {});
  }

  FlatGraph& graph_;
  const SavedGraph& saved_;
  Interface interface_;
  std::map<Edge, size_t> inputs_by_edge_;
};

}  // namespace

Edges Interface::output_edges() const {
  Edges edges;
  for (const Output& output : outputs) edges.push_back(output.edge);
  return edges;
}

bool is_placeholder(std::string_view op) { return op == "Placeholder" || op == "PlaceholderV2"; }

Interface settle_interface(FlatGraph& graph, const SavedGraph& saved, const Translation& translation) {
  return InterfaceBuilder(graph, saved).build(translation);
}

}  // namespace cleave::tensorflow_format
