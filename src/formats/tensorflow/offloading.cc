// Cuts a graph into GraphDefs, which are in turn for us and for TensorFlow.
#include <algorithm>

#include "base/regex.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "formats/common/names.h"
#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/reader.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {
namespace {

std::function<bool(const std::string&)> any_pattern_starts(std::vector<std::string> patterns) {
  for (std::string& pattern : patterns) pattern = "^(?:" + pattern + ")";
  return any_pattern_occurs(patterns);
}

using NodesByName = std::map<std::string, proto::NodeDef>;

proto::NodeDef make_node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs) {
  proto::NodeDef node;
  node.set_name(name);
  node.set_op(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  return node;
}

void set_type(proto::NodeDef& node, std::string_view key, DType dtype) {
  if (dtype == DType::kUnknown) fail("the graph cannot be split at \"{}\", whose type is not known", node.name());
  add_attribute(node, key).set_type(write_dtype(dtype));
}

proto::NodeDef make_placeholder(const std::string& name, const Type& type) {
  proto::NodeDef node = make_node(name, "Placeholder", {});
  set_type(node, "dtype", type.dtype);
  *add_attribute(node, "shape").mutable_shape() = write_shape(type.shape);
  return node;
}

proto::NodeDef make_constant(const std::string& name, const Tensor& value) {
  proto::NodeDef node = make_node(name, "Const", {});
  set_type(node, "dtype", value.dtype());
  *add_attribute(node, "value").mutable_tensor() = write_tensor(value);
  return node;
}

std::string serialised(const proto::GraphDef& graph) {
  if (graph.ByteSizeLong() > INT32_MAX) fail("with its variables frozen, the graph exceeds protobuf's limit of 2 GB");
  return graph.SerializeAsString();
}

class Splitter {
 public:
  Splitter(const std::string& path, TranslationRequest& request, const OffloadChoice& choice)
      : reader_(path, request), graph_(reader_.graph()) {
    if (!reader_.effects().states.empty()) fail("a graph that writes its variables cannot be split");
    order_nodes();
    read_types();
    choose_nodes(choice);
    assign_stages();
  }

  SplitGraph split() {
    SplitGraph result;
    for (const Interface::Output& output : reader_.interface().outputs) {
      if (output.name.find(':') != std::string::npos)
        fail("the output \"{}\" of a split graph must be a node's first", output.name);
      unique_.claim(output.name, "");
    }
    for (const Interface::Input& input : reader_.interface().inputs) {
      if (!types_.contains({input.node}) || constants_.contains(input.node)) continue;
      names_[{input.node}] = unique_.claim(input.name, "");
      result.inputs.push_back(names_[{input.node}]);
      result.types[result.inputs.back()] = types_[{input.node}];
    }
    for (const int node : order_) {
      if (!is_fed(node)) names_[{node}] = unique_.claim(graph_[node].name, "");
    }
    for (const Interface::Output& output : reader_.interface().outputs) {
      const Edge edge = graph_.behind_identities(output.edge);
      exports_[std::max(stages_[edge.node], 0)].emplace_back(edge, result.outputs.emplace_back(output.name));
      result.types[output.name] = type_at(edge);
    }
    // From the last, since a segment's inputs tell the earlier ones what to give.
    std::vector<NodesByName> nodes;
    for (int stage = exports_.rbegin()->first; stage >= 0; --stage) {
      if (!exports_.contains(stage)) continue;
      result.segments.insert(result.segments.begin(), segment(stage, result, *nodes.emplace(nodes.begin())));
    }
    write_source(nodes, result);
    return result;
  }

 private:
  // Variables and inputs have no sources that matter.
  Edges sources_of(int node) const {
    Edges sources = graph_[node].op == kCutOp || constants_.contains(node) ? Edges{} : graph_[node].inputs;
    for (Edge& source : sources) source = graph_.behind_identities(source);
    return sources;
  }

  bool is_fed(int node) const {
    return (is_placeholder(graph_[node].op) || graph_[node].op == kCutOp) && !constants_.contains(node);
  }

  void order_nodes() {
    std::set<int> seen;
    std::vector<std::pair<int, bool>> stack;
    for (const Edge edge : reader_.interface().output_edges())
      stack.emplace_back(graph_.behind_identities(edge).node, false);
    while (!stack.empty()) {
      const auto [node, is_open] = stack.back();
      stack.pop_back();
      if (is_open) order_.push_back(node);
      if (!seen.insert(node).second) continue;
      if (is_among(graph_[node].op, "Switch Merge RefSwitch RefMerge"))
        fail("a graph with the control flow of TensorFlow 1 cannot be split");
      stack.emplace_back(node, true);
      for (const Edge source : sources_of(node)) stack.emplace_back(source.node, false);
    }
  }

  void read_types() {
    for (const int node : order_) {
      for (const int port : reader_.needed().at(node)) {
        const Value* value = reader_.translate({{node, port}}).front().value;
        if (value != nullptr) types_[{node, port}] = {value->dtype(), value->type().shape};
        const bool is_stored = is_variable(graph_[node].op) || is_fed(node);
        if (is_stored && value->constant() != nullptr) constants_.emplace(node, *value->constant());
        if (is_variable(graph_[node].op) && value->constant() == nullptr)
          fail("the variable \"{}\" has no value; give --checkpoint", graph_[node].name);
      }
    }
  }

  void choose_nodes(const OffloadChoice& choice) {
    std::set<std::string, std::less<>> unsupported;
    const std::unique_ptr<Model> model = reader_.finish();
    for (const Node& node : model->graph()) {
      bool is_opaque = node.has(kOpaque);
      for (const Subgraph& subgraph : node.subgraphs()) {
        for_each_node(*subgraph.graph, [&](const Node& inner) { is_opaque |= inner.has(kOpaque); });
      }
      if (is_opaque && choice.unsupported) unsupported.emplace(node.name());
    }
    const auto operator_matches = any_pattern_starts(choice.operators);
    const auto name_matches = any_pattern_starts(choice.names);
    for (const int node : order_) {
      const Operation& operation = graph_[node];
      if (is_fed(node) || constants_.contains(node) || operation.op == "Const") continue;
      if (unsupported.contains(operation.name))
        reasons_[node] = format("cleave cannot translate this {}", operation.op);
      if (operator_matches(operation.op)) reasons_[node] = format("{} matches an operation pattern", operation.op);
      if (name_matches(operation.name)) reasons_[node] = "its nodes match a subgraph pattern";
    }
  }

  // Even stages are ours, and odd ones TensorFlow's. What depends on no input has none, and is copied to its readers.
  void assign_stages() {
    for (const int node : order_) {
      int stage = is_fed(node) ? kInputStage : kNoStage;
      for (const Edge source : sources_of(node)) stage = std::max(stage, stages_[source.node]);
      const bool is_chosen = reasons_.contains(node);
      if (!is_fed(node) && (stage != kNoStage || is_chosen)) {
        stage = std::max(stage, 0);
        if ((stage % 2 == 1) != is_chosen) ++stage;
      }
      stages_[node] = stage;
    }
  }

  const Type& type_at(Edge edge) const {
    if (!types_.contains(edge)) fail("the graph cannot be split at \"{}\", which is a list", graph_.name_of(edge));
    return types_.at(edge);
  }

  // The name of the tensor between segments. In each of them it is that of a node.
  const std::string& boundary_name(Edge edge) {
    if (!names_.contains(edge)) names_[edge] = unique_.claim(format("{}_{}", names_[{edge.node}], edge.port), "");
    return names_[edge];
  }

  std::string inner_name(Edge edge) {
    return edge.port == 0 ? names_[edge] : format("{}:{}", names_[{edge.node}], edge.port);
  }

  proto::NodeDef copy_node(int node, const std::vector<std::string>& inputs, bool is_for_tensorflow) {
    if (constants_.contains(node)) return make_constant(names_[{node}], constants_.at(node));
    const NodeDef& definition = *graph_[node].definition;
    for (const Edge input : graph_[node].inputs) {
      if (is_for_tensorflow && graph_[input.node].op == "VarHandleOp")
        fail("\"{}\" takes a variable itself, so it cannot be offloaded", graph_[node].name);
    }
    proto::NodeDef copy = make_node(names_[{node}], definition.op, inputs);
    for (const auto& entry : definition.message().attr()) {
      if (entry.key() != "_class") *copy.add_attr() = entry;  // That names nodes which may be elsewhere now.
    }
    return copy;
  }

  GraphSegment segment(int stage, SplitGraph& whole, NodesByName& nodes) {
    GraphSegment result{.is_for_tensorflow = stage % 2 == 1};
    proto::GraphDef graph = empty_graph();
    std::vector<int> pending;
    const auto read = [&](Edge edge) {
      if (stages_[edge.node] == stage || stages_[edge.node] == kNoStage) {
        pending.push_back(edge.node);
        return inner_name(edge);
      }
      const std::string& name = boundary_name(edge);
      if (std::ranges::count(result.inputs, name) > 0) return name;
      result.inputs.push_back(name);
      *graph.add_node() = make_placeholder(name, type_at(edge));
      if (whole.types.emplace(name, type_at(edge)).second) exports_[stages_[edge.node]].emplace_back(edge, name);
      return name;
    };
    for (const auto& [edge, name] : exports_[stage]) {
      result.outputs.push_back(name);
      if (const std::string source = read(edge); source != name) {
        nodes[name] = make_node(name, "Identity", {source});
        set_type(nodes[name], "T", type_at(edge).dtype);
      }
    }
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      if (nodes.contains(names_[{node}])) continue;
      std::vector<std::string> inputs;
      for (const Edge source : sources_of(node)) inputs.push_back(read(source));
      nodes[names_[{node}]] = copy_node(node, inputs, result.is_for_tensorflow);
      if (reasons_.contains(node) && std::ranges::count(result.reasons, reasons_[node]) == 0)
        result.reasons.push_back(reasons_[node]);
    }
    for (const auto& [name, node] : nodes) *graph.add_node() = node;
    result.graph_def = serialised(graph);
    return result;
  }

  // With the source's functions, and a version which says that an empty shape is a scalar's.
  proto::GraphDef empty_graph() const {
    constexpr int kFirstVersionWithScalars = 22;
    const proto::GraphDef& source = reader_.saved().graph->message();
    proto::GraphDef graph;
    *graph.mutable_library() = source.library();
    graph.mutable_versions()->set_producer(std::max(source.versions().producer(), kFirstVersionWithScalars));
    return graph;
  }

  void write_source(const std::vector<NodesByName>& nodes, SplitGraph& result) const {
    proto::GraphDef graph = empty_graph();
    for (const std::string& input : result.inputs) *graph.add_node() = make_placeholder(input, result.types.at(input));
    std::set<std::string> written;
    for (size_t i = 0; i < nodes.size(); ++i) {
      result.segments[i].first_node = graph.node_size();
      for (const auto& [name, node] : nodes[i]) {
        if (written.insert(name).second) *graph.add_node() = node;
      }
      result.segments[i].last_node = graph.node_size() - 1;
    }
    result.source = serialised(graph);
  }

  static constexpr int kNoStage = -2;
  static constexpr int kInputStage = -1;

  Reader reader_;
  const FlatGraph& graph_;
  // Each node after its sources, without the Identity nodes.
  std::vector<int> order_;
  std::map<Edge, Type> types_;
  std::map<int, Tensor> constants_;
  // Of the nodes that TensorFlow is to run.
  std::map<int, std::string> reasons_;
  std::map<int, int> stages_;
  UniqueNames unique_;
  std::map<Edge, std::string> names_;
  // What each stage must give, and under which name.
  std::map<int, std::vector<std::pair<Edge, std::string>>> exports_;
};

}  // namespace

SplitGraph split_for_offload(const std::string& path, TranslationRequest& request, const OffloadChoice& choice) {
  return Splitter(path, request, choice).split();
}

}  // namespace cleave::tensorflow_format
