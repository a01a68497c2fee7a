#include <absl/strings/str_split.h>

#include <charconv>
#include <filesystem>
#include <map>
#include <pugixml.hpp>

#include "formats/openvino/openvino.h"
#include "formats/openvino/types.h"
#include "formats/openvino/xml_text.h"
#include "ir/builder.h"

namespace cleave::openvino_format {
namespace {

using Xml = pugi::xml_node;

bool is_regular_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// The first of a list in which a comma may be escaped, or `fallback` if there is none.
std::string first_name(std::string_view names, std::string_view fallback) {
  std::string name;
  for (size_t i = 0; i < names.size() && names[i] != ','; ++i)
    name += names.substr(i).starts_with("\\,") ? names[++i] : names[i];
  return name.empty() ? std::string(fallback) : name;
}

Type type_of(Xml port) {
  Type type{dtype_named(port.attribute("precision").value()), Shape{}};
  for (const Xml dim : port.children("dim")) {
    const std::string_view text = dim.text().get();
    int64_t size = -1;
    const bool is_number =
        std::from_chars(text.data(), text.data() + text.size(), size).ptr == text.data() + text.size();
    type.shape->push_back(is_number && size >= 0 ? size : Dim::unknown());
  }
  return type;
}

const OpDef& whole_network() {
  static const OpDef op{
      .name = "Network", .domain = "openvino", .traits = kOpaque, .flops = [](const Node&) { return Dim::unknown(); }};
  return op;
}

class OutlineReader {
 public:
  OutlineReader(Xml net, const std::string& path)
      : net_(net), result_{std::make_unique<Model>(0, nullptr), {path}, {}, std::string(kFramework)} {
    const int version = net.attribute("version").as_int();
    if (version != 10 && version != 11) fail("it is of IR version {}, and OpenVINO runs only 10 and 11", version);
    if (is_regular_file(weights_path(path))) weights_ = map_file(result_.files.emplace_back(weights_path(path)));
    size_names_ = absl::StrSplit(net.child("rt_info").child("cleave_dimensions").attribute("value").value(), ';');
  }

  ReadResult read() {
    std::map<std::string, Xml> layers;
    for (const Xml layer : net_.child("layers").children("layer")) {
      layers[layer.attribute("id").value()] = layer;
      if (is(layer, "Parameter")) add_input(layer);
    }
    for (const pugi::xpath_node& found : net_.select_nodes(".//layer")) note_layer(found.node());
    std::map<std::string, Xml> arrivals;
    for (const Xml edge : net_.child("edges").children("edge")) arrivals[edge.attribute("to-layer").value()] = edge;

    NodeSpec spec(whole_network(), operands_, {}, 0);
    std::vector<std::string> names;
    for (const Xml layer : net_.child("layers").children("layer")) {
      if (!is(layer, "Result")) continue;
      const Xml edge = arrivals[layer.attribute("id").value()];
      const Xml source = layers[edge.attribute("from-layer").value()];
      const Xml port =
          source.child("output").find_child_by_attribute("port", "id", edge.attribute("from-port").value());
      if (!port) fail("nothing feeds the Result \"{}\"", layer.attribute("name").value());
      names.push_back(first_name(layer.attribute("output_names").as_string(port.attribute("names").value()),
                                 source.attribute("name").value()));
      spec.declared.push_back(type_of(port));
    }
    if (names.empty()) fail("it has no Result");
    spec.output_count = names.size();
    Graph& graph = result_.model->graph();
    const Node& network = GraphBuilder(graph).add_node(std::move(spec));
    for (size_t i = 0; i < names.size(); ++i) graph.add_output({names[i]}, network.output(i));
    return std::move(result_);
  }

 private:
  static bool is(Xml layer, std::string_view type) { return layer.attribute("type").value() == type; }

  void add_input(Xml layer) {
    const Xml port = layer.child("output").child("port");
    Type type = type_of(port);
    if (std::string_view(layer.child("data").attribute("shape").value()) == "...") type.shape.reset();
    const std::vector<std::string> names =
        absl::StrSplit(operands_.size() < size_names_.size() ? size_names_[operands_.size()] : "", ',');
    for (size_t axis = 0; type.shape && type.shape->size() == names.size() && axis < names.size(); ++axis) {
      if (names[axis].empty() || names[axis] == "?" || (*type.shape)[axis].is_constant()) continue;
      (*type.shape)[axis] = Dim::symbol(unescape_size_name(names[axis]));
    }
    operands_.push_back(result_.model->graph().add_input(
        {first_name(port.attribute("names").value(), layer.attribute("name").value())}, type));
  }

  void note_layer(Xml layer) {
    if (is(layer, "Parameter") || is(layer, "Result")) return;
    if (!is(layer, "Const")) {
      result_.operators.emplace_back(layer.attribute("type").value());
      return;
    }
    const uint64_t offset = layer.child("data").attribute("offset").as_ullong();
    const uint64_t size = layer.child("data").attribute("size").as_ullong();
    if (offset > weights_.size() || size > weights_.size() - offset) {
      fail("{} is missing or cut short: \"{}\" lies beyond its end", weights_path(result_.files.front()),
           layer.attribute("name").value());
    }
    const Type type = type_of(layer.child("output").child("port"));
    const auto shape = to_ints(*type.shape);
    if (!shape || bit_width(type.dtype) == 0 || byte_size_of(type.dtype, *shape) != size) return;
    operands_.push_back(result_.model->constant({type.dtype, *shape, weights_.slice(offset, size)}));
  }

  Xml net_;
  ReadResult result_;
  Bytes weights_;
  std::vector<std::string> size_names_;
  Values operands_;
};

}  // namespace

ReadResult read_outline(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    pugi::xml_document document;
    const pugi::xml_parse_result parsed = document.load_buffer(file.data(), file.size());
    if (!parsed) fail("{} at byte {}", parsed.description(), parsed.offset);
    return OutlineReader(document.child("net"), path).read();
  } catch (const Error& error) {
    fail("cannot read {} as OpenVINO IR: {}", path, error.what());
  }
}

}  // namespace cleave::openvino_format
