#include "formats/tensorflow/flat_graph.h"

#include <algorithm>
#include <charconv>

#include "base/limits.h"
#include "base/strings.h"
#include "formats/common/names.h"

namespace cleave::tensorflow_format {
namespace {

constexpr int kDeepestCall = 64;
constexpr int kMostPorts = 1 << 16;

// Splits "name:3". A text without a number at its end is output 0.
std::pair<std::string_view, int> split_port(std::string_view tensor) {
  const size_t colon = tensor.rfind(':');
  if (colon == std::string_view::npos) return {tensor, 0};
  int port = -1;
  const auto [end, error] = std::from_chars(tensor.data() + colon + 1, tensor.data() + tensor.size(), port);
  if (error != std::errc() || end != tensor.data() + tensor.size()) return {tensor, 0};
  if (port < 0 || port >= kMostPorts) fail("\"{}\" names an output that cannot exist", tensor);
  return {tensor.substr(0, colon), port};
}

// Inside a function an output is named by its argument. Operators that are not listed here have only one.
int position_of_output(std::string_view op, std::string_view argument) {
  static const NameTable<std::string_view> outputs{
      {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
       "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"},
      {"Switch RefSwitch", "output_false output_true"},
      {"Merge RefMerge", "output value_index"},
      {"TopK TopKV2", "values indices"},
      {"Unique UniqueWithCounts", "y idx count"},
      {"MaxPoolWithArgmax", "output argmax"},
      {"NonMaxSuppressionV4", "selected_indices valid_outputs"},
      {"NonMaxSuppressionV5", "selected_indices selected_scores valid_outputs"},
      {"CombinedNonMaxSuppression", "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
      {"TensorArrayV3", "handle flow"},
      {"TensorArrayConcatV3", "value lengths"},
      {"TensorListConcat TensorListConcatV2", "tensor lengths"},
      {"TensorListPopBack", "output_handle tensor"},
      {"LSTMBlockCell BlockLSTM BlockLSTMV2", "i cs f o ci co h"},
      {"GRUBlockCell", "r u c h"},
  };
  const std::string_view* names = outputs.find(op);
  int position = 0;
  int found = 0;
  for_each_word(names != nullptr ? *names : "", [&](std::string_view name) {
    if (name == argument) found = position;
    ++position;
  });
  return found;
}

}  // namespace

bool is_identity(std::string_view op) {
  static const NameTable<bool> identities{
      {"Identity RefIdentity StopGradient PreventGradient Snapshot DeepCopy CheckNumerics CheckNumericsV2 EnsureShape "
       "Print ReadVariableOp GuaranteeConst XlaSharding DebugIdentity DebugIdentityV2",
       true}};
  return identities.find(op) != nullptr;
}

FlatGraph::FlatGraph(const GraphDef& graph) : graph_(graph) {
  Names names;
  add_nodes(graph.nodes(), "", names);
}

FlatGraph::FlatGraph(const GraphDef& graph, const std::string& function, const std::string& prefix) : graph_(graph) {
  const FunctionDef* found = graph.find_function(function);
  if (found == nullptr) fail("the graph has no function \"{}\"", function);
  for (const std::string& name : found->arguments) arguments_.push_back({add({prefix + name, "_Arg"})});
  results_ = add_function(*found, prefix, arguments_, -1);
}

int FlatGraph::add(Operation operation) {
  const int64_t most = most_inlined_nodes(graph_.node_count());
  if (size() >= most) fail("with its functions inlined, the graph has more than {} nodes", most);
  operations_.push_back(std::move(operation));
  return size() - 1;
}

Edge FlatGraph::resolve(std::string_view tensor, const Names& names, const std::string& reader) const {
  auto [name, port] = split_port(tensor);
  const size_t colon = names.contains(name) ? std::string_view::npos : name.find(':');
  const auto found = names.find(name.substr(0, colon));
  if (found == names.end()) fail("\"{}\" reads \"{}\", which is not in the graph", reader, tensor);
  if (colon != std::string_view::npos)
    port += position_of_output(operations_[found->second].op, name.substr(colon + 1));
  return {found->second, port};
}

void FlatGraph::add_nodes(const std::vector<NodeDef>& nodes, const std::string& prefix, Names& names) {
  const int first = size();
  for (const NodeDef& node : nodes) {
    if (!names.emplace(node.name, add({prefix + node.name, node.op, &node})).second) {
      fail("two nodes are named \"{}{}\"", prefix, node.name);
    }
  }
  const int end = size();
  for (int node = first; node < end; ++node) {
    Operation& operation = operations_[node];
    for (const std::string_view input : operation.definition->inputs) {
      if (!input.starts_with('^')) {
        operation.inputs.push_back(resolve(input, names, operation.name));
      } else if (const auto found = names.find(input.substr(1)); found != names.end()) {
        operation.controls.push_back(found->second);  // Tools that strip a graph leave others dangling.
      }
    }
  }
  for (int node = first; node < end; ++node) inline_call(node);
}

Edges FlatGraph::add_function(const FunctionDef& function, const std::string& prefix, const Edges& arguments,
                              int caller) {
  if (++call_depth_ > kDeepestCall) fail("its functions call each other more than {} deep", kDeepestCall);
  if (arguments.size() != function.arguments.size()) {
    fail("\"{}\" gives {} arguments to a function of {}", prefix, arguments.size(), function.arguments.size());
  }
  Names names;
  // What the call waits for, all that it does with its arguments waits for.
  const std::vector<int> earlier = caller >= 0 ? operations_[caller].controls : std::vector<int>{};
  std::vector<int> awaited;
  for (size_t i = 0; i < arguments.size(); ++i) {
    awaited.push_back(add({prefix + function.arguments[i], "Identity", nullptr, {arguments[i]}, earlier}));
    names[function.arguments[i]] = awaited.back();
  }
  add_nodes(function.nodes, prefix, names);
  Edges results;
  for (const std::string& result : function.results) results.push_back(resolve(result, names, prefix));
  for (const std::string& effect : function.effects) awaited.push_back(resolve(effect, names, prefix).node);
  if (caller >= 0)
    operations_[caller].controls.insert(operations_[caller].controls.end(), awaited.begin(), awaited.end());
  --call_depth_;
  return results;
}

void FlatGraph::inline_call(int node) {
  const NodeDef& call = *operations_[node].definition;
  const bool is_partitioned = call.op == "PartitionedCall" || call.op == "StatefulPartitionedCall";
  const FunctionDef* function = graph_.find_function(is_partitioned ? call.function("f") : call.op);
  if (function == nullptr && is_partitioned) fail("the graph has no function \"{}\"", call.function("f"));
  if (function == nullptr) return;
  // Copies, since adding nodes moves them.
  const Edges results = add_function(*function, operations_[node].name + "/", Edges(operations_[node].inputs), node);
  operations_[node].op = "IdentityN";
  operations_[node].inputs = results;
}

Edge FlatGraph::find(std::string_view tensor) const {
  const auto [name, port] = split_port(tensor);
  const auto found = std::ranges::find(operations_, name, &Operation::name);
  if (found != operations_.end()) return {static_cast<int>(found - operations_.begin()), port};
  std::vector<std::string> names;
  for (const Operation& operation : operations_) names.push_back(operation.name);
  fail("the graph has no node \"{}\"{}", name, suggest(name, names));
}

std::string FlatGraph::name_of(Edge edge) const {
  const std::string& name = operations_[edge.node].name;
  return edge.port == 0 ? name : format("{}:{}", name, edge.port);
}

std::span<const Edge> FlatGraph::sources_of(Edge edge) const {
  const Operation& operation = operations_[edge.node];
  const std::span<const Edge> inputs = operation.inputs;
  if (operation.op != "IdentityN" && !is_identity(operation.op)) return inputs;
  const size_t index = operation.op == "IdentityN" ? edge.port : 0;
  if (index >= inputs.size() || edge.port != static_cast<int>(index)) {
    fail("\"{}\" has no output {}", operation.name, edge.port);
  }
  return inputs.subspan(index, 1);
}

Edge FlatGraph::behind_identities(Edge edge) const {
  for (int steps = 0; steps <= size(); ++steps) {
    const std::string& op = operations_[edge.node].op;
    if (op != "IdentityN" && !is_identity(op)) return edge;
    edge = sources_of(edge).front();
  }
  fail("the graph has a cycle through \"{}\"", operations_[edge.node].name);
}

std::map<int, std::vector<int>> FlatGraph::reachable_from(const Edges& roots, bool (*stops)(const Operation&)) const {
  std::map<int, std::vector<int>> ports;
  for (Edges pending = roots; !pending.empty();) {
    const Edge edge = pending.back();
    pending.pop_back();
    std::vector<int>& seen = ports[edge.node];
    if (std::ranges::count(seen, edge.port) > 0) continue;
    seen.push_back(edge.port);
    const Operation& operation = operations_[edge.node];
    if ((seen.size() > 1 && operation.op != "IdentityN") || (stops != nullptr && stops(operation))) continue;
    for (const Edge source : sources_of(edge)) pending.push_back(source);
  }
  return ports;
}

void FlatGraph::redirect(Edge from, Edge to) {
  for (int node = 0; node < size(); ++node) {
    if (node != to.node) std::ranges::replace(operations_[node].inputs, from, to);
  }
}

}  // namespace cleave::tensorflow_format
