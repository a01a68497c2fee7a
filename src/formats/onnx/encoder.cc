#include "formats/onnx/encoder.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/unique_names.h"
#include "cleave/version.h"
#include "formats/onnx/chains.h"
#include "formats/onnx/data_files.h"
#include "formats/onnx/lowering.h"
#include "formats/onnx/protos.h"
#include "ops/attribute_keys.h"
#include "ops/function_body.h"
#include "ops/group_query_attention.h"
#include "ops/ops.h"

namespace cleave::onnx_format {
namespace {

constexpr int kIrVersionWithOverloads = 10;

// The oldest IR version that goes with an opset, and never one in which initializers must be inputs.
int64_t ir_version_for(int opset) {
  constexpr auto kFirstOpsets = std::to_array<std::pair<int, int>>(
      {{28, 14}, {25, 13}, {24, 12}, {23, 11}, {21, 10}, {19, 9}, {15, 8}, {12, 7}, {11, 6}, {10, 5}});
  for (const auto& [first, version] : kFirstOpsets) {
    if (opset >= first) return version;
  }
  return 4;
}

template <class Entries>
void write_properties(const std::vector<std::pair<std::string, std::string>>& properties, Entries& entries) {
  for (const auto& [key, value] : properties) {
    auto& entry = *entries.Add();
    entry.set_key(key);
    entry.set_value(value);
  }
}

// An operator that we do not know may find its subgraph's inputs and outputs by name, as BeamSearch does.
bool has_fixed_names(const Graph& graph) { return graph.owner() != nullptr && graph.owner()->has(kOpaque); }

// One overload for each distinct body of an `ai.cleave` operator.
class Functions {
 public:
  explicit Functions(onnx::ModelProto& model) : model_(model) {}

  // Those that the bodies use. A runtime inlines the bodies, so the model must import them too.
  const std::set<std::string, std::less<>>& domains() const { return domains_; }
  std::string overload_for(const Node& call);
  // Last, when all calls are encoded.
  void guard_overloads();

 private:
  onnx::ModelProto& model_;
  std::map<std::string, onnx::FunctionProto*> overloads_;
  std::set<std::string, std::less<>> domains_;
};

// Names the values of one model or function body, and encodes its nodes.
class Encoder {
 public:
  Encoder(int opset, Functions& functions) : opset_(opset), functions_(functions) {}

  const std::vector<Weight>& weights() const { return weights_; }
  const std::set<std::string, std::less<>>& domains() const { return domains_; }
  bool wrote_node_metadata() const { return wrote_node_metadata_; }

  void encode_graph(const Graph& graph, onnx::GraphProto& proto) {
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    if (!graph.doc.empty()) proto.set_doc_string(graph.doc);
    const Values inputs = graph.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = graph.input_ports()[i];
      names_[inputs[i]] = has_fixed_names(graph) ? port.name : unique_.claim(port.name, "input");
      declare(port, *inputs[i], names_[inputs[i]], *proto.add_input());
      if (port.default_value) weights_.push_back({names_[inputs[i]], *port.default_value});
    }
    const std::vector<std::string> outputs = name_outputs(graph);
    if (graph.parent() == nullptr) reserve_fixed_names(graph);
    if (has_fixed_names(graph)) refuse_hidden_values(graph);
    for (const Node& node : graph) encode_node(node, proto);

    std::set<std::string_view> done;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value& value = *graph.outputs()[i];
      declare(graph.output_ports()[i], value, outputs[i], *proto.add_output());
      if (name_of(value) == outputs[i] || !done.insert(outputs[i]).second) continue;
      onnx::NodeProto& identity = *proto.add_node();
      identity.set_op_type("Identity");
      identity.add_input(name_of(value));
      identity.add_output(outputs[i]);
    }
  }

 private:
  // A value takes its output's name where it can. Otherwise an Identity joins the two.
  std::vector<std::string> name_outputs(const Graph& graph) {
    const bool is_main = graph.parent() == nullptr;
    std::vector<std::string> outputs;
    std::map<std::string_view, const Value*> named;
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const Value* value = graph.outputs()[i];
      const std::string& wanted = graph.output_ports()[i].name;
      const bool has_it = is_main && (named[wanted] == value || (names_.contains(value) && names_[value] == wanted));
      outputs.push_back(has_it || has_fixed_names(graph) ? wanted : unique_.claim(wanted, "output"));
      named[wanted] = value;
      if (is_main && outputs.back() != wanted) fail("two of the model's inputs and outputs are named \"{}\"", wanted);
      if (names_.contains(value)) continue;
      if (value->graph() == &graph) names_[value] = outputs.back();
      if (is_main && value->constant() != nullptr) weights_.push_back({names_[value] = wanted, *value->constant()});
    }
    return outputs;
  }

  void reserve_fixed_names(const Graph& main) {
    for_each_node(main, [&](const Node& node) {
      for (const auto& [name, graph] : node.subgraphs()) {
        if (!has_fixed_names(*graph)) continue;
        for (const Port& port : graph->input_ports()) unique_.claim(port.name, "input");
        for (const Port& port : graph->output_ports()) unique_.claim(port.name, "output");
      }
    });
  }

  void refuse_hidden_values(const Graph& graph) {
    const auto check = [&](const Value& read) {
      const auto named = names_.find(&read);
      if (named == names_.end() || read.graph() == &graph) return;
      if (std::ranges::count(graph.input_ports(), named->second, &Port::name) > 0)
        fail("a subgraph of {} reads \"{}\", which its own input hides", graph.owner()->describe(), named->second);
    };
    for (const Node& node : graph) for_each_operand(node, check);
    for_each_operand(graph.return_node(), check);
  }

  const std::string& name_of(const Value& value) {
    const auto [entry, is_new] = names_.try_emplace(&value);
    if (!is_new) return entry->second;
    const bool is_constant = value.constant() != nullptr;
    entry->second = unique_.claim(value.label(), is_constant ? "constant" : value.producer()->op().name);
    if (is_constant) weights_.push_back({entry->second, *value.constant()});
    return entry->second;
  }

  std::string name_of(const Spelling::Operand& operand) {
    if (operand.value != nullptr) return name_of(*operand.value);
    if (!operand.filler) return "";
    return weights_.emplace_back(Weight{unique_.claim("", "constant"), *operand.filler}).name;
  }

  // A subgraph has its own copy of each tiny constant. ONNX Runtime keeps one that it shares with the main graph on the
  // GPU, even where a kernel of the subgraph reads it from the host's memory, as Clip does its bounds.
  std::string name_within(const Graph& graph, const Spelling::Operand& operand, onnx::GraphProto& proto) {
    constexpr int64_t kMostElements = 16;
    const Value* value = operand.value;
    const Tensor* tensor = value != nullptr ? value->constant() : nullptr;
    if (graph.parent() == nullptr || tensor == nullptr || tensor->count() > kMostElements) return name_of(operand);
    const auto [entry, is_new] = local_names_.try_emplace({&graph, value});
    if (is_new)
      write_tensor(*tensor, entry->second = unique_.claim(value->label(), "constant"), *proto.add_initializer());
    return entry->second;
  }

  static void declare(const Port& port, const Value& value, const std::string& name, onnx::ValueInfoProto& proto) {
    if (!proto.ParseFromString(port.declaration)) bug("the declaration of \"{}\" does not parse", name);
    proto.set_name(name);
    if (!proto.has_type() && (value.dtype() != DType::kUnknown || !value.type().container.empty())) {
      write_type(value.type(), *proto.mutable_type());
    }
    // A wrong shape that no checker could see in the source may be plain to see in the result.
    if (contradicts({.shape = read_type(proto.type()).shape}, value.type()) && value.dtype() != DType::kUnknown) {
      proto.clear_type();
      write_type(value.type(), *proto.mutable_type());
    }
  }

  // ONNX Runtime 1.27 takes a cache of GroupQueryAttention to keep its length, and would give it the past's buffer.
  static void name_cache_length(onnx::ValueInfoProto& cache) {
    onnx::TensorShapeProto& shape = *cache.mutable_type()->mutable_tensor_type()->mutable_shape();
    while (shape.dim_size() < 4) shape.add_dim();
    if (!shape.dim(2).has_dim_value()) shape.mutable_dim(2)->set_dim_param(cache.name() + "_length");
  }

  // Equal constants are one value. But Qualcomm's provider keeps one scale for each initializer, so integers that are
  // dequantised in several ways are written once for each.
  const std::string& name_of_integers(const Node& dequantiser) {
    const Value& integers = *dequantiser.input(0);
    auto& names = dequantised_[&integers];
    const auto [entry, is_new] = names.try_emplace(dequantiser.inputs());
    if (!is_new) return entry->second;
    if (names.size() == 1) return entry->second = name_of(integers);
    entry->second = unique_.claim(integers.label(), "constant");
    weights_.push_back({entry->second, *integers.constant()});
    return entry->second;
  }

  void encode_origin(const Node& node, onnx::NodeProto& proto) {
    if (node.origins().empty()) return;
    const Origin& origin = *node.origins().front();
    if (!origin.name.empty()) proto.set_name(node_names_.claim(origin.name, ""));
    // Notes such as stack traces are long, so of the nodes that came from one source node only the first has them.
    if (!noted_.insert(&origin).second) return;
    if (!origin.doc.empty()) proto.set_doc_string(origin.doc);
    write_properties(origin.properties, *proto.mutable_metadata_props());
    wrote_node_metadata_ |= !origin.properties.empty();
  }

  Spelling spelling_of(const Node& node) const {
    try {
      return spell(node, opset_);
    } catch (const Error& error) {
      fail("cannot write {}: {}", node.describe(), error.what());
    }
  }

  void encode_node(const Node& node, onnx::GraphProto& graph) {
    const Spelling spelling = spelling_of(node);
    onnx::NodeProto& proto = *graph.add_node();
    proto.set_op_type(spelling.name);
    encode_origin(node, proto);
    for (const Spelling::Operand& operand : spelling.inputs) proto.add_input(name_within(node.graph(), operand, graph));
    if (node.is(op::DequantizeLinear) && node.input(0)->constant() != nullptr && node.graph().parent() == nullptr)
      proto.set_input(0, name_of_integers(node));
    for (const Value* output : node.outputs()) proto.add_output(output->is_omitted() ? "" : name_of(*output));
    for (const Attribute& attribute : spelling.attributes) write_attribute(attribute, *proto.add_attribute());
    for (const Subgraph& subgraph : node.subgraphs()) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(subgraph.name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      encode_graph(*subgraph.graph, *attribute.mutable_g());
    }

    const bool is_ours = node.op().domain == kCleaveDomain && !node.has(kOpaque);
    if (!is_ours && !node.has(kOpaque)) return;
    if (!node.op().domain.empty()) proto.set_domain(*domains_.emplace(node.op().domain).first);
    if (is_ours) proto.set_overload(functions_.overload_for(node));
    // A runtime cannot infer what these nodes give.
    for (const Value* output : node.outputs()) {
      // The outputs of this graph have declarations already. A value that only a subgraph returns still needs one.
      const bool is_declared = std::ranges::count(node.graph().outputs(), output) > 0;
      if (output->is_omitted() || is_declared || output->dtype() == DType::kUnknown) continue;
      onnx::ValueInfoProto& info = *graph.add_value_info();
      declare({}, *output, name_of(*output), info);
      if (node.is(gqa::op()) && output->output_index() > 0) name_cache_length(info);
    }
  }

  int opset_;
  Functions& functions_;
  UniqueNames unique_;
  UniqueNames node_names_;
  std::unordered_map<const Value*, std::string> names_;
  std::map<std::pair<const Graph*, const Value*>, std::string> local_names_;
  std::unordered_map<const Value*, std::map<Values, std::string>> dequantised_;
  std::set<const Origin*> noted_;
  std::vector<Weight> weights_;
  std::set<std::string, std::less<>> domains_;
  bool wrote_node_metadata_ = false;
};

std::string Functions::overload_for(const Node& call) {
  const std::unique_ptr<Model> body = function_body(call);
  onnx::GraphProto graph;
  Encoder encoder(body->opset, *this);
  encoder.encode_graph(body->graph(), graph);

  onnx::FunctionProto function;
  function.set_name(call.op().name);
  function.set_domain(kCleaveDomain);
  add_import(*function.mutable_opset_import(), "", body->opset);
  for (const std::string& domain : encoder.domains()) add_import(*function.mutable_opset_import(), domain, 1);
  domains_.insert(encoder.domains().begin(), encoder.domains().end());
  for (const auto& input : graph.input()) function.add_input(input.name());
  for (const auto& output : graph.output()) function.add_output(output.name());
  for (const Weight& weight : encoder.weights()) {
    onnx::NodeProto& constant = *function.add_node();
    constant.set_op_type("Constant");
    constant.add_output(weight.name);
    write_attribute({attr::kValue, weight.tensor}, *constant.add_attribute());
  }
  function.mutable_node()->MergeFrom(graph.node());

  onnx::FunctionProto*& shared = overloads_[function.SerializeAsString()];
  if (shared == nullptr) {
    function.set_overload(format("v{}", overloads_.size() - 1));
    shared = model_.add_functions();
    *shared = std::move(function);
  }
  // Calls that differ only in attributes which the body ignores share it.
  for (const Attribute& attribute : call.attributes()) {
    if (std::ranges::count(shared->attribute(), attribute.name) == 0) shared->add_attribute(attribute.name);
  }
  return shared->overload();
}

// ONNX Runtime before 1.27 ignores overloads, and runs the last function of a name for every call. So an operator with
// several bodies ends with one that cannot load, and that nothing calls. A registered kernel is still found first.
void Functions::guard_overloads() {
  std::map<std::string, std::vector<const onnx::FunctionProto*>> by_name;
  for (const onnx::FunctionProto& function : model_.functions()) by_name[function.name()].push_back(&function);
  for (const auto& [name, overloads] : by_name) {
    if (overloads.size() == 1) continue;
    onnx::FunctionProto guard = *overloads.back();
    guard.set_overload("guard");
    guard.clear_node();
    add_import(*guard.mutable_opset_import(), kCleaveDomain, 1);
    onnx::NodeProto& refusal = *guard.add_node();
    refusal.set_domain(kCleaveDomain);
    refusal.set_op_type("Needs_libcleave_ops_or_ONNX_Runtime_1_27");
    refusal.add_input(guard.input(0));
    *refusal.mutable_output() = guard.output();
    *model_.add_functions() = std::move(guard);
  }
}

}  // namespace

std::vector<Weight> encode(const Model& model, onnx::ModelProto& proto, bool makes_chains) {
  Functions functions(proto);
  Encoder encoder(model.opset, functions);
  encoder.encode_graph(model.graph(), *proto.mutable_graph());
  if (makes_chains) join_into_chains(model.graph(), proto);
  functions.guard_overloads();

  const Metadata& metadata = model.metadata;
  const bool needs_ir_10 = !proto.functions().empty() || encoder.wrote_node_metadata();
  proto.set_ir_version(
      std::max<int64_t>({metadata.ir_version, ir_version_for(model.opset), needs_ir_10 ? kIrVersionWithOverloads : 0}));
  proto.set_producer_name(kProducer);
  proto.set_producer_version(kVersion);
  if (!metadata.domain.empty()) proto.set_domain(metadata.domain);
  if (metadata.version != 0) proto.set_model_version(metadata.version);
  if (!metadata.doc.empty()) proto.set_doc_string(metadata.doc);
  write_properties(metadata.properties, *proto.mutable_metadata_props());

  add_import(*proto.mutable_opset_import(), "", model.opset);
  std::set<std::string, std::less<>> domains = encoder.domains();
  domains.insert(functions.domains().begin(), functions.domains().end());
  for (const std::string& domain : domains) {
    const auto imported = model.domains.find(domain);
    add_import(*proto.mutable_opset_import(), domain, imported == model.domains.end() ? 1 : imported->second);
  }
  return encoder.weights();
}

}  // namespace cleave::onnx_format
