#include <algorithm>
#include <pugixml.hpp>
#include <ranges>
#include <set>

#include "base/output.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "cleave/version.h"
#include "formats/common/names.h"
#include "formats/openvino/openvino.h"
#include "formats/openvino/types.h"
#include "formats/openvino/weights.h"
#include "formats/openvino/xml_text.h"
#include "ops/ops.h"

namespace cleave::openvino_format {
namespace {

using Xml = pugi::xml_node;
using Pairs = std::initializer_list<std::pair<const char*, std::string>>;

Xml add_element(Xml parent, const char* name, Pairs attributes = {}) {
  Xml element = parent.append_child(name);
  for (const auto& [key, value] : attributes) element.append_attribute(key) = as_xml_text(value).c_str();
  return element;
}

std::string text_of(const Attribute& attribute) {
  const auto number = [](auto value) { return format("{}", value); };
  const Attribute::Data& data = attribute.data;
  if (const auto* integer = std::get_if<int64_t>(&data)) return number(*integer);
  if (const auto* real = std::get_if<float>(&data)) return number(*real);
  if (const auto* text = std::get_if<std::string>(&data)) return *text;
  if (const auto* integers = std::get_if<Ints>(&data)) return join(*integers, ",", number);
  if (const auto* reals = std::get_if<std::vector<float>>(&data)) return join(*reals, ",", number);
  if (const auto* texts = std::get_if<std::vector<std::string>>(&data)) return join(*texts, ",");
  fail("the attribute {} cannot be written as OpenVINO IR", attribute.name);
}

std::string text_of(const std::optional<Shape>& shape) {
  return shape ? join(*shape, ",", [](Dim size) { return size.is_constant() ? format_as(size) : "?"; }) : "...";
}

std::string as_list_item(const std::string& name) {
  std::string escaped;
  for (const char letter : name) escaped += letter == ',' ? "\\," : std::string(1, letter);
  return escaped;
}

// The values of enclosing graphs that a body reads, which in the IR must be passed to it.
Values captured_by(const Node& node) {
  std::set<const Graph*> inner;
  const std::function<void(const Node&)> add_graphs = [&](const Node& owner) {
    for (const Subgraph& subgraph : owner.subgraphs()) {
      inner.insert(subgraph.graph.get());
      for (const Node& child : *subgraph.graph) add_graphs(child);
    }
  };
  add_graphs(node);
  Values captured;
  std::set<const Value*> seen;
  const auto note = [&](Value& value) {
    if (value.graph() != nullptr && !inner.contains(value.graph()) && seen.insert(&value).second)
      captured.push_back(&value);
  };
  for (const Subgraph& subgraph : node.subgraphs()) {
    for (const Node& child : *subgraph.graph) for_each_operand(child, note);
    for_each_operand(subgraph.graph->return_node(), note);
  }
  return captured;
}

// When OpenVINO drops a layer that turns out to do nothing, the names on both its sides come to mean one tensor. These
// are the values that could so lend their names to an input or an output.
std::set<const Value*> next_to_the_interface(const Graph& graph) {
  const auto may_vanish = [](const Node& node) {
    return is_among(node.op().name,
                    "ShapeOf Convert Reshape Squeeze Unsqueeze Transpose Slice Pad Gather Broadcast Tile Concat "
                    "VariadicSplit Select If");
  };
  const Values inputs = graph.inputs();
  std::set<const Value*> after_inputs(inputs.begin(), inputs.end());
  std::vector<const Node*> candidates;
  for (const Node& node : graph) {
    // A last layer may also be moved up past a Reshape.
    if (!may_vanish(node) && !node.output()->is_graph_output()) continue;
    candidates.push_back(&node);
    if (std::ranges::none_of(node.inputs(), [&](const Value* input) { return after_inputs.contains(input); })) continue;
    for (const Value* output : node.outputs()) after_inputs.insert(output);
  }
  std::set<const Value*> found(graph.outputs().begin(), graph.outputs().end());
  for (const Node* node : std::views::reverse(candidates)) {
    if (std::ranges::none_of(node->outputs(), [&](const Value* output) { return found.contains(output); })) continue;
    found.insert(node->inputs().begin(), node->inputs().end());
  }
  found.merge(after_inputs);
  return found;
}

// Writes the main graph or one body, each of which numbers its own layers.
class GraphWriter {
 public:
  GraphWriter(Xml parent, Weights& weights)
      : layers_(parent.append_child("layers")), edges_(parent.append_child("edges")), weights_(weights) {}

  // Reserves the interface's names, which no inner tensor may then take.
  void name_tensor(const Value* value, const std::string& name) {
    if (tensor_names_.contains(value)) return;
    if (as_xml_text(name) != name) fail("XML cannot hold the name \"{}\"", as_xml_text(name));
    if (unique_tensors_.claim(name, "tensor") != name)
      fail("two of the model's inputs and outputs are named \"{}\"", name);
    tensor_names_[value] = name;
  }

  void name_inner_tensors(const Graph& graph) {
    const std::set<const Value*> unnamed = next_to_the_interface(graph);
    for (const Node& node : graph) {
      for (const Value* value : node.outputs()) {
        if (value->label().empty() || value->uses().empty() || unnamed.contains(value)) continue;
        tensor_names_[value] = unique_tensors_.claim(as_xml_text(value->label()), "");
      }
    }
  }

  std::string add_parameter(const Value* value) {
    Xml layer = add_layer(value->label(), "Parameter", "opset1");
    add_element(layer, "data",
                {{"shape", text_of(value->type().shape)}, {"element_type", element_type_name(value->dtype())}});
    add_outputs(layer, {value}, 0);
    return id_of(layer);
  }

  void add_nodes(const Graph& graph) {
    for (const Node& node : graph) {
      if (node.is(op::If)) {
        add_if(node);
      } else if (node.is(op::Loop)) {
        add_loop(node);
      } else {
        // A custom node may be one of OpenVINO's own layers, and then says of which opset.
        constexpr Attr<std::string> kVersion{"version"};
        add_node(node, node.get_or(kVersion, std::string(node.op().domain)), node.inputs());
      }
    }
  }

  std::string add_result(Value* value, const std::string& name) {
    const Endpoint source = endpoint_of(value);
    Xml layer = add_layer(name + "/sink_port_0", "Result", "opset1");
    connect(layer.append_child("input"), source, id_of(layer), 0, value->type());
    return id_of(layer);
  }

 private:
  struct Endpoint {
    std::string layer;
    size_t port;
  };

  static std::string id_of(Xml layer) { return layer.attribute("id").value(); }

  Xml add_layer(std::string_view name, std::string_view type, std::string_view version) {
    return add_element(layers_, "layer",
                       {{"id", std::to_string(layer_count_++)},
                        {"name", unique_layers_.claim(as_xml_text(name), type)},
                        {"type", std::string(type)},
                        {"version", std::string(version)}});
  }

  static Xml add_port(Xml list, size_t id, const Type& type) {
    Xml port = add_element(list, "port", {{"id", std::to_string(id)}, {"precision", precision_name(type.dtype)}});
    for (const Dim size : type.shape.value_or(Shape{}))
      port.append_child("dim").text() = static_cast<long long>(size.constant().value_or(-1));
    return port;
  }

  void connect(Xml inputs, const Endpoint& source, const std::string& layer, size_t port, const Type& type) {
    add_port(inputs, port, type);
    add_element(edges_, "edge",
                {{"from-layer", source.layer},
                 {"from-port", std::to_string(source.port)},
                 {"to-layer", layer},
                 {"to-port", std::to_string(port)}});
  }

  void add_outputs(Xml layer, const std::vector<const Value*>& values, size_t first_port) {
    Xml list = layer.append_child("output");
    for (const Value* value : values) {
      Xml port = add_port(list, first_port, value->type());
      endpoints_[value] = {id_of(layer), first_port++};
      if (tensor_names_.contains(value)) port.append_attribute("names") = as_list_item(tensor_names_[value]).c_str();
    }
  }

  void add_constant(const Value* value) {
    const StoredWeight& stored = weights_.store(*value);
    const bool is_compressed = stored.dtype != value->dtype();
    const std::string name = value->label().empty() ? "constant" : value->label();
    const Type type{stored.dtype, value->shape()};
    Xml layer = add_layer(is_compressed ? name + "_compressed" : name, "Const", "opset1");
    add_element(layer, "data",
                {{"element_type", element_type_name(stored.dtype)},
                 {"shape", text_of(type.shape)},
                 {"offset", std::to_string(stored.offset)},
                 {"size", std::to_string(stored.size)}});
    add_port(layer.append_child("output"), 0, type);
    endpoints_[value] = {id_of(layer), 0};
    if (!is_compressed) return;

    Xml convert = add_layer(name, "Convert", "opset1");
    add_element(convert, "data", {{"destination_type", "f32"}});
    add_element(convert.append_child("rt_info"), "attribute", {{"name", "decompression"}, {"version", "0"}});
    connect(convert.append_child("input"), endpoints_[value], id_of(convert), 0, type);
    add_port(convert.append_child("output"), 1, value->type());
    endpoints_[value] = {id_of(convert), 1};
  }

  Endpoint endpoint_of(const Value* value) {
    if (value == nullptr) fail("an input of a custom layer is omitted");
    if (!endpoints_.contains(value)) add_constant(value);
    return endpoints_[value];
  }

  Xml add_node(const Node& node, std::string_view version, const Values& inputs) {
    std::vector<Endpoint> sources;
    for (const Value* input : inputs) sources.push_back(endpoint_of(input));
    Xml layer = add_layer(node.name(), node.op().name, version);
    Xml data = node.attributes().empty() ? Xml() : layer.append_child("data");
    for (const Attribute& attribute : node.attributes()) {
      const std::string text = text_of(attribute);
      if (!is_xml_name(attribute.name) || as_xml_text(text) != text) {
        fail("XML cannot hold the attribute \"{}\" of {}", as_xml_text(attribute.name), node.describe());
      }
      data.append_attribute(attribute.name.c_str()) = text.c_str();
    }
    Xml list = layer.append_child("input");
    for (size_t i = 0; i < inputs.size(); ++i) connect(list, sources[i], id_of(layer), i, inputs[i]->type());
    const Values outputs = node.outputs();
    add_outputs(layer, {outputs.begin(), outputs.end()}, inputs.size());
    return layer;
  }

  static Xml map_port(Xml map, const char* direction, int64_t outside, const std::string& inside) {
    return add_element(map, direction, {{"external_port_id", std::to_string(outside)}, {"internal_layer_id", inside}});
  }

  void add_if(const Node& node) {
    Values inputs = captured_by(node);
    inputs.insert(inputs.begin(), node.input(0));
    Xml layer = add_node(node, "opset8", inputs);
    for (const std::string branch : {"then", "else"}) {
      const Graph& graph = node.subgraph(branch + "_branch");
      Xml map = layer.append_child((branch + "_port_map").c_str());
      GraphWriter body(layer.append_child((branch + "_body").c_str()), weights_);
      for (int64_t i = 1; i < std::ssize(inputs); ++i) map_port(map, "input", i, body.add_parameter(inputs[i]));
      body.add_nodes(graph);
      for (int64_t i = 0; i < std::ssize(graph.outputs()); ++i)
        map_port(map, "output", i, body.add_result(graph.outputs()[i], "result"));
    }
  }

  void add_loop(const Node& node) {
    const Graph& graph = node.subgraph("body");
    const Values formal = graph.inputs();
    Model& model = graph.model();
    Values inputs = node.inputs();
    inputs.resize(formal.size());
    if (inputs[0] == nullptr) inputs[0] = model.constant(Tensor::scalar(DType::kI64, -1));
    // Without a first condition, the body's is not looked at either.
    Value* continues = inputs[1] != nullptr ? graph.outputs()[0] : model.constant(Tensor::scalar(DType::kBool, 1));
    if (inputs[1] == nullptr) inputs[1] = continues;
    for (Value* captured : captured_by(node)) inputs.push_back(captured);

    Xml layer = add_node(node, "opset5", inputs);
    Xml map = layer.append_child("port_map");
    Xml back_edges = layer.append_child("back_edges");
    GraphWriter body(layer.append_child("body"), weights_);
    if (!formal[0]->uses().empty())
      map_port(map, "input", -1, body.add_parameter(formal[0])).append_attribute("purpose") = "current_iteration";
    std::vector<std::string> parameters;
    for (size_t i = 2; i < inputs.size(); ++i) {
      map_port(map, "input", static_cast<int64_t>(i),
               parameters.emplace_back(body.add_parameter(i < formal.size() ? formal[i] : inputs[i])));
    }
    body.add_nodes(graph);
    map_port(map, "output", -1, body.add_result(continues, "condition")).append_attribute("purpose") =
        "execution_condition";
    for (size_t i = 0; i + 1 < graph.outputs().size(); ++i) {
      const bool is_carried = i + 2 < formal.size();
      const std::string result = body.add_result(graph.outputs()[i + 1], "result");
      if (is_carried) add_element(back_edges, "edge", {{"from-layer", result}, {"to-layer", parameters[i]}});
      if (i >= node.output_count()) continue;
      Xml entry = map_port(map, "output", static_cast<int64_t>(inputs.size() + i), result);
      if (!is_carried) entry.append_attribute("axis") = 0;
    }
  }

  Xml layers_;
  Xml edges_;
  Weights& weights_;
  int64_t layer_count_ = 0;
  UniqueNames unique_layers_;
  UniqueNames unique_tensors_;
  std::map<const Value*, std::string> tensor_names_;
  std::unordered_map<const Value*, Endpoint> endpoints_;
};

void add_runtime_info(Xml net, const Graph& graph, const WriteOptions& options) {
  Xml info = net.append_child("rt_info");
  add_element(info, "cleave_version", {{"value", kVersion}});
  // The IR's own shapes cannot say which sizes are equal, or what they are called.
  const auto named = [](Dim size) {
    return size.is_symbol() && !size.has_unknown_since(0) ? escape_size_name(format_as(size)) : "?";
  };
  const auto names_of = [&](const Value* input) { return join(input->type().shape.value_or(Shape{}), ",", named); };
  add_element(info, "cleave_dimensions", {{"value", join(graph.inputs(), ";", names_of)}});
  Xml parameters = info.append_child("conversion_parameters");
  for (const auto& [key, value] : options.parameters) add_element(parameters, key.c_str(), {{"value", value}});
}

struct StringWriter final : pugi::xml_writer {
  void write(const void* data, size_t size) override { text.append(static_cast<const char*>(data), size); }
  std::string text;
};

}  // namespace

std::string encode(const Model& model, const WriteOptions& options,
                   const std::function<void(std::string_view)>& append) {
  const Graph& graph = model.graph();
  pugi::xml_document document;
  Xml net = add_element(document, "net", {{"name", graph.name.empty() ? "model" : graph.name}, {"version", "11"}});
  Weights weights(graph, options, append);
  GraphWriter writer(net, weights);
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) writer.name_tensor(inputs[i], graph.input_ports()[i].name);
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    writer.name_tensor(graph.outputs()[i], graph.output_ports()[i].name);
  writer.name_inner_tensors(graph);
  for (const Value* input : inputs) writer.add_parameter(input);
  writer.add_nodes(graph);
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    writer.add_result(graph.outputs()[i], graph.output_ports()[i].name);
  add_runtime_info(net, graph, options);
  StringWriter xml;
  document.save(xml);
  return std::move(xml.text);
}

std::string weights_path(const std::string& xml_path) {
  const size_t dot = xml_path.find_last_of("./");
  return (dot != std::string::npos && xml_path[dot] == '.' ? xml_path.substr(0, dot) : xml_path) + ".bin";
}

void write_files(const Model& model, const std::string& path, const WriteOptions& options) {
  FileWriter weights(weights_path(path));
  const std::string xml = encode(model, options, [&](std::string_view bytes) { weights.write(bytes); });
  weights.finish();
  FileWriter file(path);
  file.write(xml);
  file.finish();
}

}  // namespace cleave::openvino_format
