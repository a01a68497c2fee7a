#include <algorithm>

#include "formats/tensorflow/interface.h"
#include "formats/tensorflow/scope.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {
namespace {

// Makes each input when it is first wanted: the type at a cut is known only once what lies before it is translated.
class Inputs {
 public:
  Inputs(Translation& translation, const FlatGraph& graph, const Interface& interface) : translation_(translation) {
    for (const Interface::Input& input : interface.inputs) inputs_[&graph[input.node]] = &input;
  }

  Value* value_for(const Operation& node, const Value* behind) {
    Value*& value = values_[&node];
    if (value != nullptr) return value;
    if (!inputs_.contains(&node)) fail("it is inside a function, where nothing can feed it");
    const Interface::Input& input = *inputs_[&node];
    Type type = input.type;
    if (behind != nullptr && type.dtype == DType::kUnknown) type = {behind->dtype(), behind->type().shape};
    return value = translation_.add_input(input.name, type, input.edit, input.is_required);
  }

 private:
  Translation& translation_;
  std::map<const Operation*, const Interface::Input*> inputs_;
  std::map<const Operation*, Value*> values_;
};

bool is_cut(const Operation& operation) { return operation.op == kCutOp; }

std::vector<std::string> operators_of(const FlatGraph& graph, const Edges& outputs) {
  std::vector<std::string> operators;
  for (const auto& [node, ports] : graph.reachable_from(outputs, is_cut)) {
    const Operation& operation = graph[node];
    const bool is_source = operation.op == "Const" || is_placeholder(operation.op) || is_variable(operation.op);
    if (operation.definition != nullptr && !is_source) operators.push_back(operation.definition->op);
  }
  return operators;
}

}  // namespace

ReadResult read(const std::string& path, TranslationRequest& request) {
  const SavedGraph saved = load_graph(path, request.source);
  FlatGraph graph(*saved.graph);
  const Variables variables(saved, graph);
  Translation translation("TensorFlow", request);
  const Interface interface = settle_interface(graph, saved, translation);
  const Edges outputs = interface.output_edges();

  Inputs inputs(translation, graph, interface);
  const auto needed = graph.reachable_from(outputs, is_cut);
  for (const Interface::Input& input : interface.inputs) {
    const bool is_wanted = input.is_required || input.edit != nullptr || needed.contains(input.node);
    if (is_wanted && !is_cut(graph[input.node])) inputs.value_for(graph[input.node], nullptr);
  }
  const auto input_for = [&](const Operation& node, const Value* behind) { return inputs.value_for(node, behind); };
  Context context{translation, *saved.graph, variables, input_for};
  const Regions regions(graph, outputs);
  const Operands results = Scope(context, graph, regions, translation.graph()).evaluate(outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].list) fail("the output \"{}\" is a list, not a tensor", interface.outputs[i].name);
    translation.graph().add_output({interface.outputs[i].name}, results[i].value);
  }
  return {translation.finish(), saved.files, operators_of(graph, outputs), "TensorFlow"};
}

}  // namespace cleave::tensorflow_format
