#include "formats/onnx/chains.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "analysis/short_steps.h"
#include "base/error.h"
#include "formats/onnx/node_order.h"
#include "formats/onnx/protos.h"
#include "ir/model.h"
#include "operators/cached_attention/cached_attention.h"
#include "operators/chain/chain.h"
#include "ops/attribute_keys.h"

namespace cleave::onnx_format {
namespace {

using Counts = std::unordered_map<std::string, int64_t>;

constexpr char kOverloadMark = '_';

// ONNX Runtime forgets the overloads of the calls in a body that it inlines. So a step's function has a name of its
// own.
std::string name_with_overload(const std::string& name, const std::string& overload) {
  return name + kOverloadMark + overload;
}

struct Uses {
  void add(const onnx::GraphProto& graph) {
    for (const onnx::ValueInfoProto& output : graph.output()) ++reads[output.name()];
    for (const onnx::NodeProto& node : graph.node()) {
      for (const std::string& input : node.input()) ++reads[input];
      if (node.domain() == abi::kDomain) ++calls[name_with_overload(node.op_type(), node.overload())];
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) add(attribute.g());
      }
    }
  }

  Counts reads;
  Counts calls;
};

// An operator that came from a later release has no overload, since its body was not written here.
bool has_kernel(const onnx::NodeProto& node) { return node.domain() == abi::kDomain && !node.overload().empty(); }

// Before opset 13 the axes of a Squeeze or an Unsqueeze are an attribute, which the library does not read.
bool is_view(const onnx::NodeProto& node) {
  return node.domain().empty() && std::ranges::count(abi::chain::kViews, node.op_type()) > 0 &&
         std::ranges::count(node.attribute(), attr::kAxes.name, &onnx::AttributeProto::name) == 0;
}

// Generating a token is hundreds of short calls, each of which finds the runtime's own data out of the cache.
bool generates_tokens(const NodeList& run) {
  return std::ranges::any_of(run, [](const onnx::NodeProto& node) {
    return node.op_type() == abi::kCachedAttention.name || node.op_type() == abi::kCachedAttentionFp16.name;
  });
}

// The graph's nodes in a valid order, as runs that the library could take as steps, and single nodes between them. A
// node of the runtime's own goes before the current run, unless it reads one of that run's results.
std::vector<NodeList> cut_into_runs(const onnx::GraphProto& graph) {
  std::vector<NodeList> runs;
  NodeList current;
  std::unordered_set<std::string_view> results;
  const auto is_result = [&](std::string_view name) { return !name.empty() && results.contains(name); };
  // A view of anything else may follow from constants, which the runtime would fold. One of an input may only start a
  // run, since further on it mostly serves a mask, whose next node would then end the run.
  const auto is_at_hand = [&](const std::string& name) {
    return current.empty() ? std::ranges::count(graph.input(), name, &onnx::ValueInfoProto::name) > 0 : is_result(name);
  };
  for (const onnx::NodeProto& node : graph.node()) {
    if (has_kernel(node) || (is_view(node) && is_at_hand(node.input(0)))) {
      *current.Add() = node;
      results.insert(node.output().begin(), node.output().end());
      continue;
    }
    if (std::ranges::any_of(names_read_by(node), is_result)) {
      runs.push_back(std::exchange(current, {}));
      results.clear();
    }
    *runs.emplace_back().Add() = node;
  }
  runs.push_back(std::move(current));
  return runs;
}

class ChainMaker {
 public:
  ChainMaker(onnx::ModelProto& model, int opset) : model_(model), opset_(opset) {
    const onnx::GraphProto& graph = model.graph();
    uses_.add(graph);
    for (const auto* declared : {&graph.input(), &graph.output(), &graph.value_info()}) {
      for (const onnx::ValueInfoProto& info : *declared)
        element_types_[info.name()] = info.type().tensor_type().elem_type();
    }
  }

  void add_chain(const NodeList& run, bool has_team) {
    auto [steps, views_after] = without_last_views(run);
    onnx::NodeProto& call = *model_.mutable_graph()->add_node();
    call.set_op_type(abi::kChain.name);
    call.set_domain(abi::kDomain);
    call.set_overload(format("c{}", chain_count_++));
    const Numbers numbers = connect(steps, call);
    Ints outputs;
    for (const std::string& output : call.output()) outputs.push_back(numbers.at(output));
    write_attribute({abi::chain::kOutputValues, outputs}, *call.add_attribute());
    write_attribute({abi::chain::kStepCount, steps.size()}, *call.add_attribute());
    if (!has_team) write_attribute({abi::chain::kTeam, false}, *call.add_attribute());
    for (int index = 0; index < steps.size(); ++index) describe_step(steps[index], index, numbers, call);
    declare_views(steps);
    add_body(call, std::move(steps));
    model_.mutable_graph()->mutable_node()->MergeFrom(views_after);
  }

  // Last, when the graph has all its nodes again.
  void remove_leftovers() {
    remove_if(*model_.mutable_graph()->mutable_value_info(),
              [&](const onnx::ValueInfoProto& info) { return inner_values_.contains(info.name()); });
    remove_if(*model_.mutable_functions(), [&](const onnx::FunctionProto& function) {
      const std::string name = name_with_overload(function.name(), function.overload());
      return step_functions_.contains(name) && uses_.calls[name] == 0;
    });
  }

 private:
  using Numbers = std::unordered_map<std::string, int64_t>;

  // A view that no step reads stays a node, since the library would have to copy it.
  static std::pair<NodeList, NodeList> without_last_views(const NodeList& run) {
    std::unordered_set<std::string_view> read;
    NodeList steps;
    NodeList views;
    for (const onnx::NodeProto& node : run | std::views::reverse) {
      const bool is_step = !is_view(node) || read.contains(node.output(0));
      if (is_step) read.insert(node.input().begin(), node.input().end());
      *(is_step ? steps : views).Add() = node;
    }
    for (NodeList* list : {&steps, &views}) std::reverse(list->pointer_begin(), list->pointer_end());
    return {std::move(steps), std::move(views)};
  }

  // Gives the call its inputs and outputs, and returns the numbers of all its values.
  Numbers connect(const NodeList& steps, onnx::NodeProto& call) {
    Numbers numbers{{"", abi::chain::kOmitted}};
    Counts reads_within;
    std::unordered_set<std::string_view> results;
    int64_t next = 0;
    for (const onnx::NodeProto& step : steps) {
      for (const std::string& input : step.input()) {
        ++reads_within[input];
        if (results.contains(input) || numbers.contains(input)) continue;
        numbers[input] = next++;
        call.add_input(input);
      }
      results.insert(step.output().begin(), step.output().end());
    }
    for (const onnx::NodeProto& step : steps) {
      for (const std::string& result : step.output()) {
        if (!numbers.try_emplace(result, next++).second) continue;
        if (uses_.reads[result] > reads_within[result]) {
          call.add_output(result);
        } else {
          inner_values_.insert(result);
        }
      }
    }
    return numbers;
  }

  // A runtime cannot infer the types of a Chain's outputs. The results of our own operators are declared already.
  void declare_views(const NodeList& steps) {
    for (const onnx::NodeProto& step : steps) {
      if (!is_view(step)) continue;
      const auto [entry, is_new] = element_types_.try_emplace(step.output(0), element_types_[step.input(0)]);
      if (!is_new) continue;
      onnx::ValueInfoProto& info = *model_.mutable_graph()->add_value_info();
      info.set_name(entry->first);
      info.mutable_type()->mutable_tensor_type()->set_elem_type(entry->second);
    }
  }

  static void describe_step(const onnx::NodeProto& step, int index, const Numbers& numbers, onnx::NodeProto& call) {
    Ints operands;
    for (const std::string& input : step.input()) operands.push_back(numbers.at(input));
    auto attributes = step.attribute();
    write_attribute({abi::chain::kOperator, step.op_type()}, *attributes.Add());
    write_attribute({abi::chain::kOperands, operands}, *attributes.Add());
    write_attribute({abi::chain::kResultCount, step.output_size()}, *attributes.Add());
    for (onnx::AttributeProto& attribute : attributes) {
      attribute.set_name(abi::chain::prefix_of_step(index) + attribute.name());
      *call.add_attribute() = std::move(attribute);
    }
  }

  void call_by_own_name(onnx::NodeProto& step) {
    const std::string name = name_with_overload(step.op_type(), step.overload());
    --uses_.calls[name];
    if (step_functions_.insert(name).second) {
      onnx::FunctionProto renamed = *std::ranges::find_if(model_.functions(), [&](const onnx::FunctionProto& function) {
        return name_with_overload(function.name(), function.overload()) == name;
      });
      renamed.set_name(name);
      renamed.clear_overload();
      *model_.add_functions() = std::move(renamed);
    }
    step.set_op_type(name);
    step.clear_overload();
  }

  void add_body(const onnx::NodeProto& call, NodeList steps) {
    for (onnx::NodeProto& step : steps) {
      if (!is_view(step)) call_by_own_name(step);
    }
    onnx::FunctionProto& body = *model_.add_functions();
    body.set_name(call.op_type());
    body.set_domain(call.domain());
    body.set_overload(call.overload());
    add_import(*body.mutable_opset_import(), abi::kDomain, 1);
    if (std::ranges::any_of(steps, is_view)) add_import(*body.mutable_opset_import(), "", opset_);
    *body.mutable_input() = call.input();
    *body.mutable_output() = call.output();
    for (const onnx::AttributeProto& attribute : call.attribute()) body.add_attribute(attribute.name());
    *body.mutable_node() = std::move(steps);
  }

  onnx::ModelProto& model_;
  int opset_;
  Uses uses_;
  std::unordered_map<std::string, int32_t> element_types_;
  std::unordered_set<std::string> step_functions_;
  std::unordered_set<std::string> inner_values_;
  int chain_count_ = 0;
};

}  // namespace

// Where steps are long, single nodes are better, since people can read them and the runtime can plan their memory.
void join_into_chains(const Graph& source, onnx::ModelProto& model) {
  const Chaining chaining = chaining_for(source);
  const auto is_worth_joining = [&](const NodeList& run) {
    const int64_t steps = std::ranges::count_if(run, has_kernel);
    return chaining.joins(steps) || (steps > 1 && generates_tokens(run));
  };
  onnx::GraphProto& graph = *model.mutable_graph();
  if (!is_worth_joining(graph.node())) return;
  ChainMaker maker(model, source.model().opset);
  const std::vector<NodeList> runs = cut_into_runs(graph);
  graph.clear_node();
  for (const NodeList& run : runs) {
    if (is_worth_joining(run)) {
      maker.add_chain(run, generates_tokens(run) || chaining.gathers_team(std::ranges::count_if(run, has_kernel)));
    } else {
      graph.mutable_node()->MergeFrom(run);
    }
  }
  maker.remove_leftovers();
}

bool is_chain(const onnx::FunctionProto& function) {
  return function.domain() == abi::kDomain && function.name() == abi::kChain.name;
}

std::string operator_of(const onnx::NodeProto& node) {
  const std::string& called = node.op_type();
  return node.domain() == abi::kDomain ? called.substr(0, called.find(kOverloadMark)) : called;
}

}  // namespace cleave::onnx_format
