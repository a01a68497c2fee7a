#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/limits.h"
#include "formats/common/file_kind.h"
#include "formats/onnx/chains.h"
#include "formats/onnx/contrib.h"
#include "formats/onnx/inline_weights.h"
#include "formats/onnx/node_order.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/protos.h"
#include "formats/onnx/raising.h"
#include "ir/builder.h"
#include "ops/ops.h"

namespace cleave::onnx_format {
namespace {

using onnx::AttributeProto;
using onnx::NodeProto;

constexpr int kNewestCleaveVersion = 1;
constexpr int kDeepestNesting = 64;

std::string normal_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Entries>
std::vector<std::pair<std::string, std::string>> read_properties(const Entries& entries) {
  std::vector<std::pair<std::string, std::string>> properties;
  for (const auto& entry : entries) properties.emplace_back(entry.key(), entry.value());
  return properties;
}

int64_t count_nodes(const NodeList& nodes) {
  int64_t count = nodes.size();
  for (const NodeProto& node : nodes) {
    for (const AttributeProto& attribute : node.attribute()) count += count_nodes(attribute.g().node());
  }
  return count;
}

// Sizes that a file states for inner values are often stale, and their names mean nothing.
Type with_fixed_sizes_only(Type type) {
  if (!type.shape) return type;
  for (Dim& size : *type.shape) size = size.is_constant() ? size : Dim::unknown();
  return type;
}

// The names of one graph or function body.
struct Scope {
  const Scope* parent = nullptr;
  std::unordered_map<std::string_view, Value*> values;
  std::unordered_map<std::string_view, const onnx::TypeProto*> declared;

  // Inside a function: its opset, its call's attributes, and what to put before its nodes' names.
  int opset = 0;
  std::map<std::string, const AttributeProto*> arguments;
  std::string prefix;

  Scope nested() const { return {.parent = this, .opset = opset, .arguments = arguments, .prefix = prefix}; }

  Value* find(const std::string& name) const {
    if (name.empty()) return nullptr;
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    }
    fail("\"{}\" is read, but nothing defines it", name);
  }

  void define(const std::string& name, Value* value) {
    if (name.empty()) return;
    if (!values.emplace(name, value).second) fail("\"{}\" is defined twice", name);
    if (value != nullptr && value->label().empty()) value->set_label(prefix + name);
  }

  // Null for a reference to an attribute that the call left out.
  const AttributeProto* resolve(const AttributeProto& attribute) const {
    if (attribute.ref_attr_name().empty()) return &attribute;
    const auto found = arguments.find(attribute.ref_attr_name());
    return found == arguments.end() ? nullptr : found->second;
  }
};

class Reader {
 public:
  Reader(const onnx::ModelProto& proto, TensorReader& tensors, const ReadOptions& options, int oldest_raised_opset)
      : proto_(proto), tensors_(tensors), options_(options), oldest_raised_opset_(oldest_raised_opset) {
    int64_t written_nodes = count_nodes(proto.graph().node());
    for (const onnx::FunctionProto& function : proto.functions()) {
      const onnx::FunctionProto*& entry =
          functions_[{normal_domain(function.domain()), function.name(), function.overload()}];
      if (entry != nullptr && entry->SerializeAsString() != function.SerializeAsString()) {
        fail("the function {} is defined twice", function.name());
      }
      entry = &function;
      written_nodes += count_nodes(function.node());
    }
    most_nodes_ = most_inlined_nodes(written_nodes);
  }

  ReadResult run() {
    if (!proto_.has_graph()) fail("it has no graph");
    if (proto_.opset_import().empty()) fail("it names no opset: it is truncated, or older than ONNX 1.0");
    if (proto_.training_info_size() > 0) fail("it has training graphs, which cleave cannot carry");
    constexpr int kOpsetWhenUnused = 18;
    result_.model = std::make_unique<Model>(kOpsetWhenUnused, schemas());
    Model& model = *result_.model;
    model.opset = import_domains(proto_.opset_import(), model.opset);
    model.metadata = {.doc = proto_.doc_string(),
                      .domain = proto_.domain(),
                      .version = proto_.model_version(),
                      .properties = read_properties(proto_.metadata_props()),
                      .producer = proto_.producer_name(),
                      .ir_version = proto_.ir_version()};
    read_graph(proto_.graph(), model.graph(), Scope{.opset = model.opset});
    model.graph().remove_dead_nodes();
    return std::move(result_);
  }

 private:
  // Records the other domains' versions, and returns the standard one.
  template <class Imports>
  int import_domains(const Imports& imports, int standard) {
    for (const onnx::OperatorSetIdProto& import : imports) {
      if (import.version() < 1 || import.version() > INT32_MAX) fail("opset {} is not valid", import.version());
      const std::string domain = normal_domain(import.domain());
      const auto version = static_cast<int>(import.version());
      if (domain == kCleaveDomain && version > kNewestCleaveVersion) {
        fail("a newer release of cleave wrote it, in format {}; this one reads up to {}", version,
             kNewestCleaveVersion);
      }
      if (domain.empty()) standard = version;
      if (!domain.empty()) result_.model->domains.try_emplace(domain, version);
    }
    return standard;
  }

  void read_inputs(const onnx::GraphProto& proto, Graph& graph, Scope& scope) {
    std::unordered_map<std::string_view, Tensor> initializers;
    std::vector<const std::string*> names;
    const auto add = [&](const std::string& name, const Tensor& tensor) {
      const auto [entry, is_new] = initializers.try_emplace(name, tensor);
      if (is_new) names.push_back(&name);
      // Some exporters write a shared weight once for each use.
      if (!is_new && entry->second != tensor) fail("the weight \"{}\" is defined twice", name);
    };
    for (const auto& tensor : proto.initializer()) add(tensor.name(), tensors_.read(tensor));
    for (const auto& tensor : proto.sparse_initializer()) add(tensor.values().name(), tensors_.read(tensor));

    for (const onnx::ValueInfoProto& input : proto.input()) {
      Port port{input.name(), input.SerializeAsString()};
      if (const auto found = initializers.find(input.name()); found != initializers.end()) {
        // Before IR 4 every initializer had to be listed as an input, and none could be fed.
        if (proto_.ir_version() < 4) continue;
        port.default_value = found->second;
        initializers.erase(found);
      }
      Type type = read_type(input.type());
      // A loop's values may change their sizes from one iteration to the next, whatever the body declares.
      if (graph.parent() != nullptr && type.shape) type = Type::with_rank(type.dtype, std::ssize(*type.shape));
      scope.define(input.name(), graph.add_input(port, type));
    }
    for (const std::string* name : names) {
      const auto found = initializers.find(*name);
      if (found != initializers.end()) scope.define(*name, graph.model().constant(found->second));
    }
  }

  void read_graph(const onnx::GraphProto& proto, Graph& graph, Scope scope) {
    if (depth_ - function_depth_ > kDeepestSubgraph) fail("its graphs are nested more than {} deep", kDeepestSubgraph);
    graph.name = proto.name();
    graph.doc = proto.doc_string();
    for (const auto& info : proto.value_info()) scope.declared[info.name()] = &info.type();
    for (const auto& info : proto.output()) scope.declared[info.name()] = &info.type();
    read_inputs(proto, graph, scope);
    read_nodes(proto.node(), graph, scope);
    for (const onnx::ValueInfoProto& output : proto.output()) {
      Value* value = scope.find(output.name());
      if (value == nullptr) fail("an output of the graph \"{}\" has no value", proto.name());
      graph.add_output({output.name(), output.SerializeAsString()}, value);
    }
  }

  void read_nodes(const NodeList& nodes, Graph& graph, Scope& scope) {
    if (++depth_ > kDeepestNesting) fail("graphs and functions are nested more than {} deep", kDeepestNesting);
    for (const NodeProto* node : in_topological_order(nodes)) {
      if (++node_count_ > most_nodes_) fail("with its functions inlined, it has more than {} nodes", most_nodes_);
      const Values outputs = read_node(*node, graph, scope);
      for (int i = 0; i < node->output_size(); ++i) scope.define(node->output(i), outputs.at(i));
    }
    --depth_;
  }

  Tensor read_constant(const NodeProto& node, const Scope& scope) {
    const AttributeProto* value = node.attribute_size() == 1 ? scope.resolve(node.attribute(0)) : nullptr;
    if (value == nullptr || node.output_size() != 1)
      fail("Constant \"{}\" needs one value and one output", node.name());
    switch (value->type()) {
      case AttributeProto::TENSOR:
        return tensors_.read(value->t());
      case AttributeProto::SPARSE_TENSOR:
        return tensors_.read(value->sparse_tensor());
      case AttributeProto::FLOAT:
        return Tensor::scalar(DType::kF32, value->f());
      case AttributeProto::FLOATS:
        return Tensor::of_doubles(DType::kF32, {value->floats_size()},
                                  std::vector<double>(value->floats().begin(), value->floats().end()));
      case AttributeProto::INT:
        return Tensor::list(Ints{value->i()}).reshaped({});
      case AttributeProto::INTS:
        return Tensor::list(Ints(value->ints().begin(), value->ints().end()));
      case AttributeProto::STRING:
        return Tensor::of_strings({}, {value->s()});
      case AttributeProto::STRINGS:
        return Tensor::of_strings({value->strings_size()}, {value->strings().begin(), value->strings().end()});
      default:
        fail("Constant \"{}\" has a value of an unknown kind", node.name());
    }
  }

  Values inline_function(const onnx::FunctionProto& function, const NodeProto& call, Graph& graph, const Scope& outer) {
    if (call.input_size() > function.input_size() || call.output_size() > function.output_size()) {
      fail("the call \"{}\" has more inputs or outputs than the function {}", call.name(), function.name());
    }
    // The steps of a Chain count as nodes of the graph around it.
    const int depth = is_chain(function) ? 0 : 1;
    Scope scope{.opset = import_domains(function.opset_import(), outer.opset), .prefix = outer.prefix};
    if (depth > 0) scope.prefix += (call.name().empty() ? function.name() : call.name()) + "/";
    for (const AttributeProto& fallback : function.attribute_proto()) scope.arguments[fallback.name()] = &fallback;
    for (const AttributeProto& attribute : call.attribute()) {
      if (const AttributeProto* given = outer.resolve(attribute)) scope.arguments[attribute.name()] = given;
    }
    for (int i = 0; i < function.input_size(); ++i) {
      scope.define(function.input(i), i < call.input_size() ? outer.find(call.input(i)) : nullptr);
    }
    function_depth_ += depth;
    read_nodes(function.node(), graph, scope);
    function_depth_ -= depth;
    Values outputs;
    for (int i = 0; i < call.output_size(); ++i) {
      Value* output = outputs.emplace_back(scope.find(function.output(i)));
      if (output != nullptr && output->label() == scope.prefix + function.output(i)) output->set_label("");
    }
    return outputs;
  }

  NodeSpec read_spec(const NodeProto& node, const OpDef& op, Graph& graph, const Scope& scope) {
    NodeSpec spec(op, {}, {}, node.output_size());
    for (const std::string& name : node.input()) spec.inputs.push_back(scope.find(name));
    while (!spec.inputs.empty() && spec.inputs.back() == nullptr && op.domain.empty()) spec.inputs.pop_back();
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) spec.omitted_outputs.push_back(i);
      const auto declared = scope.declared.find(node.output(i));
      spec.declared.push_back(declared == scope.declared.end() ? Type{}
                                                               : with_fixed_sizes_only(read_type(*declared->second)));
    }
    std::set<std::string_view> seen;
    for (const AttributeProto& written : node.attribute()) {
      if (!seen.insert(written.name()).second) {
        fail("{} \"{}\" has the attribute \"{}\" twice", node.op_type(), node.name(), written.name());
      }
      const AttributeProto* given = scope.resolve(written);
      if (given == nullptr) continue;
      if (given->type() == AttributeProto::GRAPH) {
        spec.subgraphs.push_back({written.name(), std::make_unique<Graph>(graph.model(), &graph)});
        read_graph(given->g(), *spec.subgraphs.back().graph, scope.nested());
      } else {
        spec.attributes.set(Attribute::named(written.name(), read_attribute(*given, tensors_).data));
      }
    }
    const std::string name = node.name().empty() ? "" : scope.prefix + node.name();
    const std::string output = node.output().empty() ? "" : node.output(0);
    spec.origins = {std::make_shared<Origin>(
        Origin{name, operator_of(node), node.doc_string(), read_properties(node.metadata_props()), output})};
    return spec;
  }

  // Empty if the node does not fit the operator, or its inputs' shapes are lost. Its body then stands for it.
  std::optional<Values> read_cleave_operator(const NodeProto& node, Graph& graph, const Scope& scope) {
    const OpDef* op = find_op(kCleaveDomain, operator_of(node));
    if (op == nullptr || node.output().empty()) return std::nullopt;
    try {
      return GraphBuilder(graph).add_node(read_spec(node, *op, graph, scope)).outputs();
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Values read_node(const NodeProto& node, Graph& graph, const Scope& scope) {
    const std::string domain = normal_domain(node.domain());
    if (domain.empty() && node.op_type() == "Constant") return {graph.model().constant(read_constant(node, scope))};
    const auto function = functions_.find({domain, node.op_type(), node.overload()});
    const bool calls_chain = function != functions_.end() && is_chain(*function->second);
    if (function_depth_ == 0 && !calls_chain) result_.operators.push_back(operator_of(node));

    if (options_.keep_cleave_operators && domain == kCleaveDomain) {
      if (const auto outputs = read_cleave_operator(node, graph, scope)) return *outputs;
    }
    if (function != functions_.end()) return inline_function(*function->second, node, graph, scope);
    if (node.output().empty()) return {};

    GraphBuilder builder(graph);
    NodeSpec spec = read_spec(node, opaque_op(domain, node.op_type()), graph, scope);
    if (const auto outputs = expand_contrib_op(spec, scope.opset, graph)) return *outputs;
    if (const auto outputs = expand_old_dropout(spec, scope.opset, graph)) return *outputs;
    if (domain.empty() && scope.opset >= oldest_raised_opset_) {
      try {
        raise(node.op_type(), scope.opset, spec, builder);
      } catch (const Error& error) {
        fail("{} \"{}\": {}", node.op_type(), node.name(), error.what());
      }
    }
    // We trust our own inference over the file's word, even where it knows less.
    if (!spec.op->has(kOpaque)) {
      for (Type& type : spec.declared) type.shape.reset();
    }
    return builder.add_node(std::move(spec)).outputs();
  }

  const onnx::ModelProto& proto_;
  TensorReader& tensors_;
  const ReadOptions& options_;
  int oldest_raised_opset_;
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> functions_;
  ReadResult result_;
  int depth_ = 0;
  int function_depth_ = 0;
  int64_t node_count_ = 0;
  int64_t most_nodes_ = 0;
};

void parse(const std::string& message, onnx::ModelProto& proto) {
  // Protobuf's own limit, 100, is below what our limit on subgraphs takes.
  constexpr int kDeepestMessage = 1024;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                               static_cast<int>(message.size()));
  input.SetRecursionLimit(kDeepestMessage);
  if (!proto.ParseFromCodedStream(&input) || !input.ConsumedEntireMessage())
    fail("it is damaged, or is not an ONNX model");
}

bool has_unraised_node(const Graph& graph) {
  bool found = false;
  for_each_node(graph, [&](const Node& node) { found |= node.has(kOpaque) && node.op().domain.empty(); });
  return found;
}

// We do not write opset 6, whose broadcasting had other rules. So its nodes are raised to opset 7 all together, or not
// at all.
ReadResult read_at_any_opset(const onnx::ModelProto& proto, TensorReader& tensors, const ReadOptions& options) {
  ReadResult result = Reader(proto, tensors, options, kOldestRaisedOpset).run();
  if (result.model->opset != kOldestRaisedOpset) return result;
  if (has_unraised_node(result.model->graph())) return Reader(proto, tensors, options, kOldestRaisedOpset + 1).run();
  result.model->opset = kOldestRaisedOpset + 1;
  return result;
}

ReadResult read(const Bytes& bytes, const std::string& path, const ReadOptions& options) {
  const std::string shown = path.empty() ? "the model" : path;
  if (kind_of(bytes) != FileKind::kOnnx) fail("{} is not an ONNX model: it is {}", shown, describe(bytes));
  try {
    google::protobuf::Arena arena;
    auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
    parse(without_weights(bytes.text()), proto);
    TensorReader tensors(bytes, path);
    ReadResult result = read_at_any_opset(proto, tensors, options);
    result.files = tensors.files();
    if (!path.empty()) result.files.insert(result.files.begin(), path);
    return result;
  } catch (const Error& error) {
    fail("cannot read {}: {}", shown, error.what());
  }
}

}  // namespace

ReadResult read_file(const std::string& path, const ReadOptions& options) {
  return read(map_file(path), path, options);
}

ReadResult read_bytes(const Bytes& bytes, const ReadOptions& options) { return read(bytes, "", options); }

}  // namespace cleave::onnx_format
