// A TensorFlow graph or function with its edges resolved and its function calls inlined.
#pragma once

#include <compare>
#include <span>
#include <unordered_map>

#include "formats/tensorflow/graph_def.h"

namespace cleave::tensorflow_format {

// One output of a node.
struct Edge {
  int node = -1;
  int port = 0;
  auto operator<=>(const Edge&) const = default;
};
using Edges = std::vector<Edge>;

struct Operation {
  // That of an inlined node starts with the names of the calls around it.
  std::string name;
  // A call becomes the IdentityN of its results, and each of its arguments an Identity.
  std::string op;
  // Null for the nodes that are not the file's.
  const NodeDef* definition = nullptr;
  Edges inputs;
  std::vector<int> controls;
};

class FlatGraph {
 public:
  explicit FlatGraph(const GraphDef& graph);
  // A function, whose arguments are its first nodes. `prefix` starts every name.
  FlatGraph(const GraphDef& graph, const std::string& function, const std::string& prefix);

  int size() const { return static_cast<int>(operations_.size()); }
  const Operation& operator[](int node) const { return operations_[node]; }
  const Edges& arguments() const { return arguments_; }
  const Edges& results() const { return results_; }

  // "node" or "node:port". Throws Error with the nearest names if there is no such node.
  Edge find(std::string_view tensor) const;
  // "node" for its first output, and otherwise "node:port".
  std::string name_of(Edge edge) const;
  // The edge behind any Identity nodes.
  Edge behind_identities(Edge edge) const;
  // The inputs that this output is computed from.
  std::span<const Edge> sources_of(Edge edge) const;
  // For each node, which of its outputs these edges need. The search stops at the nodes for which `stops` holds.
  std::map<int, std::vector<int>> reachable_from(const Edges& roots, bool (*stops)(const Operation&) = nullptr) const;

  int add(Operation operation);
  void set_input(int node, size_t index, Edge source) { operations_[node].inputs[index] = source; }
  // Makes all but `to` itself read `to` instead.
  void redirect(Edge from, Edge to);

 private:
  using Names = std::unordered_map<std::string_view, int>;

  Edges add_function(const FunctionDef& function, const std::string& prefix, const Edges& arguments, int caller);
  void add_nodes(const std::vector<NodeDef>& nodes, const std::string& prefix, Names& names);
  void inline_call(int node);
  Edge resolve(std::string_view tensor, const Names& names, const std::string& reader) const;

  const GraphDef& graph_;
  std::vector<Operation> operations_;
  Edges arguments_;
  Edges results_;
  int call_depth_ = 0;
};

// Whether the operator hands its first input on unchanged.
bool is_identity(std::string_view op);

}  // namespace cleave::tensorflow_format
