// The part of Scope that opens further scopes: regions of TensorFlow 1, and nodes that name functions.
#include <algorithm>
#include <utility>

#include "formats/tensorflow/control_flow.h"
#include "formats/tensorflow/effects.h"
#include "formats/tensorflow/scope.h"

namespace cleave::tensorflow_format {
namespace {

Edges chosen_results(const FlatGraph& function, const std::vector<int>& indices) {
  Edges results;
  for (const int index : indices) {
    if (index >= std::ssize(function.results())) fail("its function has no result {}", index);
    results.push_back(function.results()[index]);
  }
  return results;
}

Operands call_function(Context& context, const FlatGraph& function, const Operands& arguments,
                       const std::vector<int>& results, Graph& target) {
  if (arguments.size() != function.arguments().size()) {
    fail("it gives {} arguments to a function of {}", arguments.size(), function.arguments().size());
  }
  refuse_writes(function, context.graph_def);
  const Edges wanted = chosen_results(function, results);
  const Regions regions(function, wanted);
  Scope scope(context, function, regions, target);
  for (size_t i = 0; i < arguments.size(); ++i) scope.bind(function.arguments()[i], arguments[i]);
  return scope.evaluate(wanted);
}

// The variables that change and that matter. A loop from training also gathers much that only gradients need.
std::vector<int> carried_variables(const FlatGraph& condition, const FlatGraph& body, const std::vector<int>& outputs) {
  std::set<int> needed(outputs.begin(), outputs.end());
  const auto add_arguments = [&](const FlatGraph& function, const std::vector<int>& results) {
    for (const auto& [node, ports] : function.reachable_from(chosen_results(function, results))) {
      if (node < std::ssize(function.arguments())) needed.insert(node);
    }
  };
  add_arguments(condition, {0});
  for (size_t count = 0; std::exchange(count, needed.size()) != needed.size();) {
    add_arguments(body, {needed.begin(), needed.end()});
  }
  std::erase_if(needed, [&](int index) { return body.behind_identities(body.results()[index]) == Edge{index}; });
  return {needed.begin(), needed.end()};
}

}  // namespace

void Scope::translate_conditional(const Conditional& conditional, Emitter& emitter) {
  const auto branch = [&](bool is_taken) -> Branch {
    return [&, is_taken](Graph& graph) {
      Edges edges;
      for (const auto& [merge, true_input] : conditional.results) {
        edges.push_back(source_[merge].inputs[is_taken ? true_input : 1 - true_input]);
      }
      return Scope(context_, source_, regions_, graph, this).evaluate(edges);
    };
  };
  Value* predicate = find(conditional.predicate)->tensor();
  const Operands results = add_conditional(emitter, predicate, branch(true), branch(false));
  for (size_t i = 0; i < results.size(); ++i) {
    const auto [merge, true_input] = conditional.results[i];
    bind({merge, 0}, results[i]);
    bind({merge, 1}, (true_input == 1 ? Expr(emitter, predicate) : ~Expr(emitter, predicate)).to(DType::kI32));
  }
}

void Scope::translate_frame(const Frame& frame, Emitter& emitter) {
  Edges initial;
  Edges next;
  for (const Frame::Variable& variable : frame.variables) {
    initial.push_back(variable.initial);
    next.push_back(variable.next);
  }
  const auto step_to = [&](const Edges& wanted) -> Step {
    return [&, wanted](Graph& graph, const Operands& state) {
      Scope scope(context_, source_, regions_, graph, this);
      for (size_t i = 0; i < state.size(); ++i) {
        scope.bind({frame.variables[i].merge, 0}, state[i]);
        scope.bind({frame.variables[i].branch, 1}, state[i]);
      }
      return scope.evaluate(wanted);
    };
  };
  const Operands results = add_loop(emitter, evaluate(initial), step_to({frame.condition}), step_to(next));
  for (const auto& [exit, index] : frame.exits) bind({exit, 0}, results[index]);
}

void Scope::translate_branching_call(int node, Emitter& emitter) {
  const Operation& operation = source_[node];
  if (operation.inputs.empty()) fail("it has no condition");
  Value* selector = find(operation.inputs.front())->tensor();
  const Operands arguments = operands_at({operation.inputs.begin() + 1, operation.inputs.end()});
  const std::vector<int>& ports = regions_.ports_of(node);
  const auto branch = [&](const std::string& function) -> Branch {
    return [&, function](Graph& graph) {
      return call_function(context_, {context_.graph_def, function, operation.name + "/"}, arguments, ports, graph);
    };
  };

  const NodeDef& definition = *operation.definition;
  Operands results;
  if (operation.op.ends_with("If")) {
    results = add_conditional(emitter, selector, branch(definition.function("then_branch")),
                              branch(definition.function("else_branch")));
  } else {
    // An index out of range takes the last branch.
    constexpr size_t kMostCases = 64;
    const std::vector<std::string> cases = definition.functions("branches");
    if (cases.empty() || cases.size() > kMostCases) fail("it has {} branches", cases.size());
    Branch rest = branch(cases.back());
    for (size_t index = cases.size() - 1; index-- > 0;) {
      rest = [&, index, others = std::move(rest)](Graph& graph) {
        Emitter inner(graph, emitter.origin());
        return add_conditional(inner, equal(Expr(inner, selector), index), branch(cases[index]), others);
      };
    }
    results = rest(target_);
  }
  for (size_t i = 0; i < ports.size(); ++i) bind({node, ports[i]}, results[i]);
}

void Scope::translate_while(int node, Emitter& emitter) {
  const Operation& operation = source_[node];
  const FlatGraph condition(context_.graph_def, operation.definition->function("cond"), operation.name + "/");
  const FlatGraph body(context_.graph_def, operation.definition->function("body"), operation.name + "/");
  Operands all = operands_at(operation.inputs);
  if (body.results().size() != all.size()) fail("its body has {} results for {}", body.results().size(), all.size());
  const std::vector<int> carried = carried_variables(condition, body, regions_.ports_of(node));

  const auto with_state = [&](const Operands& state) {
    Operands arguments = all;
    for (size_t i = 0; i < carried.size(); ++i) arguments[carried[i]] = state[i];
    return arguments;
  };
  const auto step_to = [&](const FlatGraph& function, const std::vector<int>& results) -> Step {
    return [&, results](Graph& graph, const Operands& state) {
      return call_function(context_, function, with_state(state), results, graph);
    };
  };
  Operands initial;
  for (const int index : carried) initial.push_back(all[index]);
  if (!carried.empty()) all = with_state(add_loop(emitter, initial, step_to(condition, {0}), step_to(body, carried)));
  for (const int port : regions_.ports_of(node)) bind({node, port}, all[port]);
}

}  // namespace cleave::tensorflow_format
