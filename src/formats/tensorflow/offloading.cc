// Cuts a graph into GraphDefs, which are in turn for us and for TensorFlow.
#include <algorithm>

#include "base/regex.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "formats/common/names.h"
#include "formats/tensorflow/reader.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {
namespace {

std::function<bool(const std::string&)> any_pattern_starts(std::vector<std::string> patterns) {
  for (std::string& pattern : patterns) pattern = "^(?:" + pattern + ")";
  return any_pattern_occurs(patterns);
}

std::string type_attribute(const std::string& name, const Type& type) {
  if (type.dtype == DType::kUnknown) fail("the graph cannot be split at \"{}\", whose type is not known", name);
  return integer_field(attr::kType, dtype_to_tensorflow(type.dtype));
}

std::string encode_shape(const std::optional<Shape>& shape) {
  std::string encoded = shape ? "" : integer_field(3, 1);
  for (const Dim size : shape.value_or(Shape{}))
    encoded += bytes_field(2, integer_field(1, size.constant().value_or(-1)));
  return encoded;
}

std::string encode_placeholder(const std::string& name, const Type& type) {
  return encode_node(
      name, "Placeholder", {},
      {{"dtype", type_attribute(name, type)}, {"shape", bytes_field(attr::kShape, encode_shape(type.shape))}});
}

std::string encode_constant(const std::string& name, const Tensor& value) {
  const Type type = Type::of(value);
  const std::string tensor = integer_field(1, dtype_to_tensorflow(value.dtype())) +
                             bytes_field(2, encode_shape(type.shape)) + bytes_field(4, value.bytes().text());
  return encode_node(name, "Const", {},
                     {{"dtype", type_attribute(name, type)}, {"value", bytes_field(attr::kTensor, tensor)}});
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
      result.source += bytes_field(1, encode_placeholder(result.inputs.back(), types_[{input.node}]));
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
    std::vector<std::map<std::string, std::string>> nodes;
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

  std::string encode_own_node(int node, const std::vector<std::string>& inputs, bool is_for_tensorflow) {
    if (constants_.contains(node)) return encode_constant(names_[{node}], constants_.at(node));
    const NodeDef& definition = *graph_[node].definition;
    for (const Edge input : graph_[node].inputs) {
      if (is_for_tensorflow && graph_[input.node].op == "VarHandleOp")
        fail("\"{}\" takes a variable itself, so it cannot be offloaded", graph_[node].name);
    }
    std::map<std::string, std::string> attributes;
    for (const auto& [key, value] : definition.attributes) {
      if (key != "_class") attributes[key] = value.text();  // That names nodes which may be elsewhere now.
    }
    return encode_node(names_[{node}], definition.op, inputs, attributes);
  }

  GraphSegment segment(int stage, SplitGraph& whole, std::map<std::string, std::string>& nodes) {
    GraphSegment result{.is_for_tensorflow = stage % 2 == 1};
    std::string placeholders;
    std::vector<int> pending;
    const auto read = [&](Edge edge) {
      if (stages_[edge.node] == stage || stages_[edge.node] == kNoStage) {
        pending.push_back(edge.node);
        return inner_name(edge);
      }
      const std::string& name = boundary_name(edge);
      if (std::ranges::count(result.inputs, name) > 0) return name;
      result.inputs.push_back(name);
      placeholders += bytes_field(1, encode_placeholder(name, type_at(edge)));
      if (whole.types.emplace(name, type_at(edge)).second) exports_[stages_[edge.node]].emplace_back(edge, name);
      return name;
    };
    for (const auto& [edge, name] : exports_[stage]) {
      result.outputs.push_back(name);
      if (const std::string source = read(edge); source != name) {
        nodes[name] = encode_node(name, "Identity", {source}, {{"T", type_attribute(name, type_at(edge))}});
      }
    }
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      if (nodes.contains(names_[{node}])) continue;
      std::vector<std::string> inputs;
      for (const Edge source : sources_of(node)) inputs.push_back(read(source));
      nodes[names_[{node}]] = encode_own_node(node, inputs, result.is_for_tensorflow);
      if (reasons_.contains(node) && std::ranges::count(result.reasons, reasons_[node]) == 0)
        result.reasons.push_back(reasons_[node]);
    }
    result.graph_def = placeholders;
    for (const auto& [name, encoded] : nodes) result.graph_def += bytes_field(1, encoded);
    result.graph_def += graph_ending();
    return result;
  }

  // The function library and the version, which must say that an empty shape is a scalar's.
  std::string graph_ending() const {
    constexpr int64_t kFirstVersionWithScalars = 22;
    const GraphDef& source = *reader_.saved().graph;
    return bytes_field(2, source.message().bytes(2).text()) +
           bytes_field(4, integer_field(1, std::max(source.producer_version(), kFirstVersionWithScalars)));
  }

  void write_source(const std::vector<std::map<std::string, std::string>>& nodes, SplitGraph& result) const {
    std::set<std::string> written;
    for (size_t i = 0; i < nodes.size(); ++i) {
      result.segments[i].first_node = std::ssize(result.inputs) + std::ssize(written);
      for (const auto& [name, encoded] : nodes[i])
        result.source += written.insert(name).second ? bytes_field(1, encoded) : "";
      result.segments[i].last_node = std::ssize(result.inputs) + std::ssize(written) - 1;
    }
    result.source += graph_ending();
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
