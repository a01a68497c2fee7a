#include "formats/onnx/node_order.h"

#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace cleave::onnx_format {

Names names_read_by(const onnx::NodeProto& node) {
  Names names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    std::unordered_set<std::string_view> own;
    Names read;
    for (const auto& input : graph.input()) own.insert(input.name());
    for (const auto& initializer : graph.initializer()) own.insert(initializer.name());
    for (const auto& output : graph.output()) read.push_back(output.name());
    for (const onnx::NodeProto& inner : graph.node()) {
      own.insert(inner.output().begin(), inner.output().end());
      for (const std::string_view name : names_read_by(inner)) read.push_back(name);
    }
    for (const std::string_view name : read) {
      if (!own.contains(name)) names.push_back(name);
    }
  }
  return names;
}

std::vector<const onnx::NodeProto*> in_topological_order(const NodeList& nodes) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) {
      if (!name.empty()) producers.emplace(name, i);
    }
  }

  enum class State : uint8_t { kNew, kOpen, kDone };
  struct Visit {
    int node;
    Names unread;
  };
  std::vector<State> states(nodes.size(), State::kNew);
  std::vector<const onnx::NodeProto*> order;
  std::vector<Visit> stack;
  const auto open = [&](int node) {
    if (states[node] == State::kOpen)
      fail("the graph has a cycle through {} \"{}\"", nodes[node].op_type(), nodes[node].name());
    if (states[node] == State::kDone) return;
    states[node] = State::kOpen;
    stack.push_back({node, names_read_by(nodes[node])});
  };
  for (int root = 0; root < nodes.size(); ++root) {
    for (open(root); !stack.empty();) {
      Visit& visit = stack.back();
      if (visit.unread.empty()) {
        states[visit.node] = State::kDone;
        order.push_back(&nodes[visit.node]);
        stack.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.unread.back());
      visit.unread.pop_back();
      if (producer != producers.end()) open(producer->second);
    }
  }
  return order;
}

}  // namespace cleave::onnx_format
