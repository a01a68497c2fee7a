#include "formats/tensorflow/reader.h"

#include <algorithm>

#include "formats/common/checks.h"
#include "formats/common/respelling.h"
#include "formats/common/state.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {

Reader::Reader(const std::string& path, TranslationRequest& request)
    : saved_(load_graph(path, request.source)),
      graph_(*saved_.graph),
      variables_(saved_, graph_),
      translation_("TensorFlow", request),
      interface_(settle_interface(graph_, saved_, translation_)),
      custom_nodes_(collapse(graph_, interface_, request.source.collapse)),
      effects_(trace_effects(graph_, *saved_.graph, interface_.output_edges())),
      needed_(graph_.reachable_from(effects_.roots_with(interface_.output_edges()), is_cut)),
      regions_(graph_, effects_.roots_with(interface_.output_edges())),
      context_{translation_, *saved_.graph, variables_, effects_.refusals,
               [this](const Operation& node, const Value* behind) { return input_for(node, behind); }},
      scope_(context_, graph_, regions_, translation_.graph()) {
  // In their order. The type at a cut is known only once what lies before it is translated.
  for (const Interface::Input& input : interface_.inputs) {
    const bool is_wanted = input.is_required || input.edit != nullptr || needed_.contains(input.node);
    if (is_wanted && !is_cut(graph_[input.node])) input_for(graph_[input.node], nullptr);
  }
  for (const Effects::State& state : effects_.states) add_state_input(state.variable);
}

// A graph whose only variables are state needs no checkpoint.
void Reader::add_state_input(int variable) {
  const Operation& operation = graph_[variable];
  const NodeDef& definition = *operation.definition;
  Type type{definition.dtype("dtype"), definition.shape("shape")};
  if (saved_.checkpoint) {
    const Tensor saved = variables_.value_of(operation);
    note_first_state(operation.name, saved, warnings_);
    if (!type.shape || type.shape->empty()) type.shape = to_shape(saved.shape());
  }
  scope_.bind({variable}, translation_.add_input(operation.name, type, nullptr, true));
}

Value* Reader::input_for(const Operation& node, const Value* behind) {
  Value*& value = inputs_[&node];
  if (value != nullptr) return value;
  const auto input =
      std::ranges::find(interface_.inputs, &node, [&](const Interface::Input& each) { return &graph_[each.node]; });
  if (input == interface_.inputs.end()) fail("it is inside a function, where nothing can feed it");
  Type type = input->type;
  if (behind != nullptr && type.dtype == DType::kUnknown) type = {behind->dtype(), behind->type().shape};
  return value = translation_.add_input(input->name, type, input->edit, input->is_required);
}

std::unique_ptr<Model> Reader::finish() {
  const Operands results = translate(interface_.output_edges());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].list) fail("the output \"{}\" is a list, not a tensor", interface_.outputs[i].name);
    translation_.graph().add_output({interface_.outputs[i].name}, results[i].value);
  }
  for (const auto& [variable, next] : effects_.states) {
    Value* value = translate({next}).front().tensor();
    translation_.graph().add_output({next_state_name(graph_[variable].name)}, value);
  }
  Checks checks(translation_.graph());
  for (const auto& [node, condition] : effects_.assertions) {
    checks.require(translate({condition}).front().tensor(), graph_[node].name);
  }
  checks.attach();
  return translation_.finish();
}

ReadResult read(const std::string& path, TranslationRequest& request) {
  Reader reader(path, request);
  std::vector<std::string> operators;
  for (const auto& [node, ports] : reader.needed()) {
    const Operation& operation = reader.graph()[node];
    const bool is_source = operation.op == "Const" || is_placeholder(operation.op) || is_variable(operation.op);
    if (operation.definition != nullptr && !is_source) operators.push_back(operation.definition->op);
  }
  ReadResult result{reader.finish(), reader.saved().files, operators, "TensorFlow", reader.warnings()};
  finish_translation(result);
  return result;
}

}  // namespace cleave::tensorflow_format
