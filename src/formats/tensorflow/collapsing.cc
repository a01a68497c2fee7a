#include "formats/tensorflow/collapsing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/regex.h"
#include "base/strings.h"
#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/scope.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {
namespace {

using Json = nlohmann::ordered_json;

struct Part {
  std::string name;
  std::set<int> nodes;
  Edges inputs;
  Edges outputs;
};

void add_once(Edges& edges, Edge edge) {
  if (std::ranges::count(edges, edge) == 0) edges.push_back(edge);
}

bool is_input(const Operation& operation) { return is_placeholder(operation.op) || operation.op == kCutOp; }

// Sorted by name, so that the same part has the same order of inputs in every scope.
std::vector<int> nodes_matching(const FlatGraph& graph, const std::string& pattern) {
  const auto matches = any_pattern_occurs({"^(?:" + pattern + ")"});
  std::vector<int> nodes;
  for (int node = 0; node < graph.size(); ++node) {
    if (!is_input(graph[node]) && graph[node].op != kCustomOp && matches(graph[node].name)) nodes.push_back(node);
  }
  std::ranges::sort(nodes, {}, [&](int node) -> const std::string& { return graph[node].name; });
  return nodes;
}

std::string with_slash(const std::string& scope) { return scope.ends_with('/') ? scope : scope + "/"; }

// The node and port of an entry of "inputs" or "outputs".
Edge place_in(const FlatGraph& graph, const std::string& scope, const Json& entry) {
  const auto pattern = entry.at("node").get<std::string>();
  const std::vector<int> nodes = nodes_matching(graph, with_slash(scope) + pattern);
  if (nodes.size() != 1) fail("\"{}\" matches {} nodes in \"{}\", expected 1", pattern, nodes.size(), scope);
  const int port = entry.at("port").get<int>();
  if (port < 0 || port > UINT16_MAX) fail("\"{}\" has no port {}", pattern, port);
  return {nodes.front(), port};
}

Part part_in_scope(const FlatGraph& graph, const Json& entry, const std::string& scope, const Edges& graph_outputs) {
  const std::vector<int> nodes = nodes_matching(graph, scope);
  if (nodes.empty()) fail("no node lies in the scope \"{}\"", scope);
  Part part{.nodes = {nodes.begin(), nodes.end()}};
  Edges wanted = graph_outputs;
  for (int node = 0; node < graph.size(); ++node) {
    if (!part.nodes.contains(node)) wanted.insert(wanted.end(), graph[node].inputs.begin(), graph[node].inputs.end());
  }
  std::ranges::sort(wanted);
  for (const int node : nodes) {
    for (const Edge input : graph[node].inputs) {
      if (!part.nodes.contains(input.node) && !entry.contains("inputs")) add_once(part.inputs, input);
    }
    for (const Edge edge : std::ranges::equal_range(wanted, node, {}, &Edge::node)) {
      if (!entry.contains("outputs")) add_once(part.outputs, edge);
    }
  }
  for (const Json& readers : entry.value("inputs", Json::array())) {
    const Edge reader = place_in(graph, scope, readers.at(0));
    if (reader.port >= std::ssize(graph[reader.node].inputs))
      fail("\"{}\" has no input {}", graph[reader.node].name, reader.port);
    part.inputs.push_back(graph[reader.node].inputs[reader.port]);
  }
  for (const Json& output : entry.value("outputs", Json::array()))
    part.outputs.push_back(place_in(graph, scope, output));
  return part;
}

bool depends_on_input(const FlatGraph& graph, Edge edge) {
  return std::ranges::any_of(graph.reachable_from({edge}),
                             [&](const auto& entry) { return is_input(graph[entry.first]); });
}

// A node's inputs other than its weights, or the node itself.
Edges boundary_at(const FlatGraph& graph, const Json& names, bool lies_before) {
  Edges edges;
  for (const Json& name : names) {
    const Edge point = graph.find(name.get<std::string>());
    for (const Edge edge : lies_before ? graph[point.node].inputs : Edges{point}) {
      if (!lies_before || depends_on_input(graph, edge)) add_once(edges, edge);
    }
  }
  return edges;
}

Part part_between_points(const FlatGraph& graph, const Json& entry) {
  const Json& points = entry.at("instances");
  Part part{.inputs = boundary_at(graph, points.at("start_points"), entry.value("include_inputs_to_sub_graph", true)),
            .outputs = boundary_at(graph, points.at("end_points"), !entry.value("include_outputs_to_sub_graph", true))};
  for (Edges pending = part.outputs; !pending.empty();) {
    const Edge edge = pending.back();
    pending.pop_back();
    if (std::ranges::count(part.inputs, edge) > 0 || !part.nodes.insert(edge.node).second) continue;
    if (is_input(graph[edge.node])) fail("its end points need \"{}\", past the start points", graph[edge.node].name);
    pending.insert(pending.end(), graph[edge.node].inputs.begin(), graph[edge.node].inputs.end());
  }
  return part;
}

void set_from_json(const Json& json, proto::AttrValue& value) {
  if (json.is_boolean()) return value.set_i(json.get<bool>() ? 1 : 0);
  if (json.is_number_integer()) return value.set_i(json.get<int64_t>());
  if (json.is_number()) return value.set_f(json.get<float>());
  if (!json.is_array()) return value.set_s(json.get<std::string>());
  const bool are_integers = std::ranges::all_of(json, [](const Json& item) { return item.is_number_integer(); });
  for (const Json& item : json) {
    if (are_integers) {
      value.mutable_list()->add_i(item.get<int64_t>());
    } else {
      value.mutable_list()->add_f(item.get<float>());
    }
  }
}

NodeDef definition_of(const Part& part, const std::string& name, const Json& entry) {
  Json attributes = entry.value("custom_attributes", Json::object());
  attributes["_inputs"] = part.inputs.size();
  auto node = std::make_shared<proto::NodeDef>();
  node->set_name(name);
  node->set_op(entry.at("op").get<std::string>());
  for (const auto& item : attributes.items()) set_from_json(item.value(), add_attribute(*node, item.key()));
  return NodeDef(std::move(node));
}

void replace_part(FlatGraph& graph, Interface& interface, const Part& part, const NodeDef& definition) {
  if (part.outputs.empty()) fail("nothing reads its results");
  Edges operands = part.inputs;
  operands.insert(operands.end(), part.outputs.begin(), part.outputs.end());
  const int custom = graph.add({definition.name, std::string(kCustomOp), &definition, operands});
  const auto redirected = [&](Edge edge) {
    const auto found = std::ranges::find(part.outputs, edge);
    return found != part.outputs.end() ? Edge{custom, static_cast<int>(found - part.outputs.begin())} : edge;
  };
  for (int node = 0; node < custom; ++node) {
    for (size_t i = 0; i < graph[node].inputs.size() && !part.nodes.contains(node); ++i)
      graph.set_input(node, i, redirected(graph[node].inputs[i]));
  }
  for (Interface::Output& output : interface.outputs) output.edge = redirected(output.edge);
}

// Calls `visit` on each entry, and says in an error which it was. Returns the file as `visit` left it.
Json for_each_entry(const std::string& config, const std::function<void(Json& entry)>& visit) {
  const Bytes file = map_file(config);
  std::string place = config;
  try {
    // Copying a value recurses over its depth.
    constexpr int kDeepestNesting = 32;
    Json entries = Json::parse(file.text(), [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kDeepestNesting) fail("it nests too deeply");
      return true;
    });
    if (!entries.is_array()) fail("it is not a list of entries");
    for (Json& entry : entries) {
      place = format("{}, entry \"{}\"", config, entry.at("id").get<std::string>());
      visit(entry);
    }
    return entries;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}: {}", place, message.substr(message.find(' ') + 1));
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

// How an entry of "inputs" or "outputs" names a node: by what follows the scope.
Json described(const FlatGraph& graph, const std::string& scope, Edge place) {
  const std::string& name = graph[place.node].name;
  for (size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    if (!any_pattern_occurs({"^(?:" + with_slash(scope) + ")$"})(name.substr(0, slash + 1))) continue;
    return {{"node", as_literal_pattern(name.substr(slash + 1)) + "$"}, {"port", place.port}};
  }
  fail("\"{}\" matches \"{}\", but is not a scope that holds it", scope, name);
}

}  // namespace

std::list<NodeDef> collapse(FlatGraph& graph, Interface& interface, const std::string& config) {
  std::list<NodeDef> definitions;
  if (config.empty()) return definitions;
  for_each_entry(config, [&](const Json& entry) {
    const auto kind = entry.at("match_kind").get<std::string>();
    if (!entry.contains("op") || (kind != "scope" && kind != "points")) {
      fail(
          "it only names one of Model Optimizer's built-in rewrites, which cleave does not have. Remove it, or make it "
          "a \"scope\" or \"points\" entry with an \"op\"");
    }
    for (const Json& instance : kind == "scope" ? entry.at("instances") : Json::array({nullptr})) {
      const Part part = kind == "scope"
                            ? part_in_scope(graph, entry, instance.get<std::string>(), interface.output_edges())
                            : part_between_points(graph, entry);
      const std::string name = format("{}_{}", entry.at("id").get<std::string>(), definitions.size());
      replace_part(graph, interface, part, definitions.emplace_back(definition_of(part, name, entry)));
    }
  });
  return definitions;
}

std::string completed_config(const std::string& path, TranslationRequest& request) {
  const SavedGraph saved = load_graph(path, request.source);
  FlatGraph graph(*saved.graph);
  const Edges outputs = settle_interface(graph, saved, Translation("TensorFlow", request)).output_edges();
  const Json entries = for_each_entry(request.source.collapse, [&](Json& entry) {
    if (entry.at("match_kind") != "scope") return;
    entry.erase("inputs");
    entry.erase("outputs");
    const auto scope = entry.at("instances").at(0).get<std::string>();
    const Part part = part_in_scope(graph, entry, scope, outputs);
    entry["inputs"] = Json::array();
    for (const Edge input : part.inputs) {
      Json& readers = entry["inputs"].emplace_back(Json::array());
      for (const int node : part.nodes) {
        for (int port = 0; port < std::ssize(graph[node].inputs); ++port) {
          if (graph[node].inputs[port] == input) readers.push_back(described(graph, scope, {node, port}));
        }
      }
    }
    entry["outputs"] = Json::array();
    for (const Edge output : part.outputs) entry["outputs"].push_back(described(graph, scope, output));
  });
  return entries.dump(4, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace cleave::tensorflow_format
