#include <algorithm>
#include <filesystem>

#include "base/output.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "formats/common/file_kind.h"
#include "formats/common/respelling.h"
#include "formats/mxnet/mxnet.h"
#include "formats/mxnet/node_context.h"
#include "formats/mxnet/params.h"

namespace cleave::mxnet_format {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSymbolEnding = "-symbol.json";

const Converter* converter_for(std::string_view op) {
  static const Converters table = [] {
    Converters all;
    for (const auto add : {add_math_converters, add_shape_converters, add_layer_converters, add_image_converters,
                           add_sequence_converters, add_detection_converters}) {
      add(all);
    }
    return all;
  }();
  return table.find(op);
}

// The files beside NAME-symbol.json: the last epoch's NAME-0042.params, or NAME.params, or else the two .nd files.
std::vector<std::string> params_beside(const std::string& symbol) {
  const std::string prefix =
      symbol.substr(0, symbol.ends_with(kSymbolEnding) ? symbol.size() - kSymbolEnding.size() : symbol.rfind('.'));
  const std::string start = file_name_of(prefix) + "-";
  std::pair<size_t, std::string> last;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(symbol))) {
    const std::string stem = entry.path().stem().string();
    const bool is_epoch =
        stem.starts_with(start) && stem.find_first_not_of("0123456789", start.size()) == std::string::npos;
    if (is_epoch && entry.path().extension() == ".params") last = std::max(last, {stem.size(), entry.path().string()});
  }
  if (!last.second.empty()) return {last.second};
  if (fs::exists(prefix + ".params")) return {prefix + ".params"};
  std::vector<std::string> files{prefix + "_args.nd", prefix + "_auxs.nd"};
  std::erase_if(files, [](const std::string& file) { return !fs::exists(file); });
  return files;
}

struct SavedModel {
  // The graph, then the weights.
  std::vector<std::string> files;
  Symbol symbol;
  std::map<std::string, Tensor> weights;
};

SavedModel load(const std::string& path, const SourceOptions& options) {
  SavedModel saved{.files = {path}};
  std::vector<std::string> params = options.params;
  if (kind_of_file(path) == FileKind::kMxnetParams) {
    params.insert(params.begin(), path);
    const std::string name = file_name_of(path);
    const std::string beside = folder_of(path) + "/" + name.substr(0, name.rfind('-')) + std::string(kSymbolEnding);
    if (!fs::exists(beside))
      fail("{0} holds MXNet's weights but no graph. Give NAME-symbol.json, with --params {0}", path);
    saved.files = {beside};
  }
  const Bytes json = map_file(saved.files.front());
  try {
    saved.symbol = parse_symbol(json.text());
  } catch (const Error& error) {
    fail("cannot read {} as an MXNet graph: {}", saved.files.front(), error.what());
  }
  for (const std::string& file : params.empty() ? params_beside(path) : params) {
    saved.files.push_back(file);
    for (const auto& [name, array] : read_params(file)) {
      const bool has_role = name.starts_with("arg:") || name.starts_with("aux:");
      saved.weights.insert_or_assign(name.substr(has_role ? 4 : 0), array);
    }
  }
  return saved;
}

// The inputs that inference reads: a loss has labels too.
std::span<const Edge> read_inputs(const SymbolNode& node) {
  const bool is_loss = is_among(
      node.op, "SoftmaxOutput Softmax LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput SVMOutput");
  return std::span(node.inputs).first(is_loss ? std::min<size_t>(node.inputs.size(), 1) : node.inputs.size());
}

bool is_weight_slot(const SymbolNode& node, size_t index) {
  if (node.op == "RNN") return index == 1;
  return index > 0 && is_among(node.op,
                               "Convolution Convolution_v1 Deconvolution FullyConnected BatchNorm BatchNorm_v1 "
                               "LayerNorm InstanceNorm Embedding LeakyReLU");
}

class Reader {
 public:
  Reader(SavedModel saved, TranslationRequest& request)
      : saved_(std::move(saved)), nodes_(saved_.symbol.nodes), translation_("MXNet", request) {}

  ReadResult read() {
    std::vector<std::pair<std::string, Edge>> outputs;
    for (const std::string& name : translation_.output_names()) outputs.emplace_back(name, find(name));
    for (const Edge head : saved_.symbol.heads) {
      if (translation_.output_names().empty()) outputs.emplace_back(nodes_[head.node].output_name(head.port), head);
    }
    for (const InputEdit& edit : translation_.input_edits()) note_edit(edit);
    port_counts_.resize(nodes_.size());
    for (const auto& [name, edge] : outputs) need(edge);
    for (size_t node = nodes_.size(); node-- > 0;) {
      for (const Edge input : read_inputs(nodes_[node])) {
        if (port_counts_[node] > 0) need(input);
      }
    }
    values_.resize(nodes_.size());
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (port_counts_[node] > 0) translate(node);
    }
    // Gluon gives the nodes of a block that runs twice the same names.
    UniqueNames names;
    for (const Port& port : translation_.graph().input_ports()) names.claim(port.name, "");
    for (const auto& [name, edge] : outputs)
      translation_.graph().add_output({names.claim(name, "output")}, values_[edge.node][edge.port]);
    ReadResult result{translation_.finish(), saved_.files, operators_, "MXNet"};
    finish_translation(result);
    return result;
  }

 private:
  void need(Edge edge) { port_counts_[edge.node] = std::max(port_counts_[edge.node], edge.port + 1); }

  // By the name of a node or of one of its outputs, or as NODE:PORT.
  Edge find(const std::string& name) const {
    std::vector<Edge> edges = saved_.symbol.heads;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      edges.push_back({node});
      edges.insert(edges.end(), nodes_[node].inputs.begin(), nodes_[node].inputs.end());
    }
    std::vector<std::string> names;
    for (const Edge edge : edges) {
      const SymbolNode& node = nodes_[edge.node];
      if (name == node.output_name(edge.port) || name == format("{}:{}", node.name, edge.port)) return edge;
      if (edge.port == 0 && name == node.name) return edge;
    }
    for (const SymbolNode& node : nodes_) names.push_back(node.name);
    fail("the graph has no node \"{}\"{}", name, suggest(name, names));
  }

  void note_edit(const InputEdit& edit) {
    const auto port = parse_input_port(edit.name);
    if (!port) {
      edited_outputs_[find(edit.name)] = &edit;
      return;
    }
    const size_t node = find(port->node).node;
    if (port->index >= nodes_[node].inputs.size()) fail("\"{}\" has no input {}", port->node, port->index);
    edited_inputs_[{node, port->index}] = &edit;
  }

  // The file seldom has an input's shape, but a convolution or pool that reads it tells its rank.
  std::optional<Shape> shape_from_readers(size_t variable) const {
    std::set<size_t> alike{variable};
    for (size_t index = variable + 1; index < nodes_.size(); ++index) {
      const SymbolNode& node = nodes_[index];
      if (node.inputs.empty() || !alike.contains(node.inputs.front().node)) continue;
      if (node.op.ends_with("_scalar") || is_among(node.op, "BatchNorm _copy identity Cast Pad Activation"))
        alike.insert(index);
      if (!is_among(node.op, "Convolution Convolution_v1 Deconvolution Pooling") || !node.has("kernel")) continue;
      Shape shape = Type::with_rank(DType::kF32, std::ssize(node.integers("kernel")) + 2).shape.value();
      const auto weights =
          node.inputs.size() > 1 ? saved_.weights.find(nodes_[node.inputs[1].node].name) : saved_.weights.end();
      if (weights != saved_.weights.end() && weights->second.rank() > 2) {
        const Ints& sizes = weights->second.shape();
        shape[1] = node.op == "Deconvolution" ? Dim(sizes[0])
                                              : Dim(sizes[1]) * std::max<int64_t>(node.integer("num_group", 1), 1);
      }
      return shape;
    }
    return std::nullopt;
  }

  Value* variable(size_t index, const InputEdit* edit) {
    const SymbolNode& node = nodes_[index];
    Value*& value = variables_[node.name];
    if (value != nullptr) return value;
    if (const auto weight = saved_.weights.find(node.name); weight != saved_.weights.end()) {
      const Tensor& array = weight->second;
      if (edit == nullptr) return value = translation_.graph().model().constant(array);
      return value = translation_.add_input(node.name, {array.dtype(), to_shape(array.shape())}, edit);
    }
    Type type{dtype_from_mxnet(node.text("__dtype__", "0"))};
    for (const int64_t size : node.integers("__shape__")) {
      if (!type.shape) type.shape.emplace();
      type.shape->push_back(size > 0 ? size : Dim::unknown());
    }
    if (!type.shape && (edit == nullptr || !edit->shape)) type.shape = shape_from_readers(index);
    return value = translation_.add_input(node.name, type, edit);
  }

  void require_weights(const SymbolNode& node) const {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const SymbolNode& source = nodes_[node.inputs[i].node];
      if (!is_weight_slot(node, i) || !source.is_variable() || saved_.weights.contains(source.name) ||
          edited_outputs_.contains(node.inputs[i]))
        continue;
      if (saved_.files.size() == 1)
        fail("no weights were found beside {}; give them with --params", saved_.files.front());
      const bool has_block_paths =
          std::ranges::any_of(saved_.weights, [](const auto& entry) { return entry.first.ends_with(".weight"); });
      fail("{} has no \"{}\"{}", saved_.files.back(), source.name,
           has_block_paths ? ": Gluon's save_parameters names weights in its own way, so save the model with export"
                           : "");
    }
  }

  Values translate_operator(size_t index) {
    const SymbolNode& node = nodes_[index];
    require_weights(node);
    operators_.push_back(node.op);
    Values inputs;
    for (const Edge edge : read_inputs(node)) {
      const auto edit = edited_inputs_.find({index, inputs.size()});
      Value* value = values_[edge.node][edge.port];
      inputs.push_back(edit != edited_inputs_.end() ? cut(*value, *edit->second) : value);
    }
    NodeContext context(translation_.graph(), node, inputs);
    const DType dtype = inputs.empty() ? DType::kF32 : inputs.front()->dtype();
    Untranslated fallback{.inputs = inputs, .outputs = Types(port_counts_[index], Type{dtype})};
    const Converter* converter = converter_for(node.op);
    fallback.attributes = node.plain_attributes();
    if (converter == nullptr) return translation_.stand_in(context, fallback);
    try {
      Values outputs = values_of((*converter)(context));
      if (outputs.size() < port_counts_[index]) fail("its output {} is not supported", port_counts_[index] - 1);
      return outputs;
    } catch (const Error& error) {
      fallback.reason = error.what();
      return translation_.stand_in(context, fallback);
    }
  }

  Value* cut(const Value& behind, const InputEdit& edit) {
    Type type{behind.dtype(), edit.shape ? edit.shape : behind.type().shape};
    return translation_.add_input(edit.name, type, &edit);
  }

  void translate(size_t index) {
    const SymbolNode& node = nodes_[index];
    const auto edit_of = [&](size_t port) {
      const auto found = edited_outputs_.find({index, port});
      return found != edited_outputs_.end() ? found->second : nullptr;
    };
    if (node.is_variable()) {
      if (port_counts_[index] > 1) fail("the variable \"{}\" has only one output", node.name);
      values_[index] = {variable(index, edit_of(0))};
      return;
    }
    values_[index] = translate_operator(index);
    for (size_t port = 0; port < values_[index].size(); ++port) {
      Value*& value = values_[index][port];
      if (value->producer() != nullptr && value->producer()->name() == node.name)
        value->set_label(node.output_name(port));
      if (edit_of(port) != nullptr) value = cut(*value, *edit_of(port));
    }
  }

  SavedModel saved_;
  const std::vector<SymbolNode>& nodes_;
  Translation translation_;
  std::map<Edge, const InputEdit*> edited_outputs_;
  std::map<Edge, const InputEdit*> edited_inputs_;
  // How many of each node's outputs are needed.
  std::vector<size_t> port_counts_;
  std::vector<Values> values_;
  std::map<std::string, Value*> variables_;
  std::vector<std::string> operators_;
};

}  // namespace

ReadResult read(const std::string& path, TranslationRequest& request) {
  return Reader(load(path, request.source), request).read();
}

std::string joined_params(const std::string& path, const SourceOptions& options) {
  const SavedModel saved = load(path, options);
  std::set<std::string> statistics;
  for (const SymbolNode& node : saved.symbol.nodes) {
    if (node.op.find("BatchNorm") == std::string::npos) continue;
    for (size_t i = 3; i < node.inputs.size(); ++i) statistics.insert(saved.symbol.nodes[node.inputs[i].node].name);
  }
  NamedTensors arrays;
  for (const auto& [name, array] : saved.weights)
    arrays.emplace_back((statistics.contains(name) ? "aux:" : "arg:") + name, array);
  return encode_params(arrays);
}

}  // namespace cleave::mxnet_format
