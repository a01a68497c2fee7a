// Nodes and the values that join them. Only a Graph changes either.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/op_def.h"

namespace cleave {

class Graph;

struct Use {
  Node* user;
  size_t index;
};

// A graph input, a node's output, or a constant.
class Value {
 public:
  Value() = default;
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  bool has_shape() const { return type_.shape.has_value(); }
  // These three throw Decline if the rank is unknown, or there is no such axis. A negative axis counts from the end.
  const Shape& shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  Dim dim(int64_t axis) const;
  bool has_rank(int64_t wanted) const { return has_shape() && rank() == wanted; }

  // Null unless it is a constant. An input with a default is not one.
  const Tensor* constant() const { return constant_ ? &*constant_ : nullptr; }
  // Null for inputs and constants.
  Node* producer() const { return producer_; }
  // The producer if it is of this kind, else null.
  Node* produced_by(const OpDef& op) const;
  size_t output_index() const { return output_index_; }
  // Null for constants, which belong to the model and are visible everywhere.
  Graph* graph() const;

  // Exact: graph outputs and reads from inside subgraphs count. In no particular order, but the same on every run.
  std::span<const Use> uses() const { return uses_; }
  bool has_one_use() const { return uses_.size() == 1; }
  bool is_graph_output() const;
  // An optional output that the node was not asked for.
  bool is_omitted() const { return omitted_; }

  // A hint for the written name. It need not be unique.
  const std::string& label() const { return label_; }
  void set_label(std::string label) { label_ = std::move(label); }

 private:
  friend class Graph;
  friend class Model;
  friend class Node;

  Type type_;
  std::optional<Tensor> constant_;
  Node* producer_ = nullptr;
  Graph* input_of_ = nullptr;
  size_t output_index_ = 0;
  bool omitted_ = false;
  std::vector<Use> uses_;
  std::string label_;
};

// A node of the source model.
struct Origin {
  std::string name;
  std::string op;
  std::string doc;
  std::vector<std::pair<std::string, std::string>> properties;
  // The name of its first result.
  std::string output;
};
using Origins = std::vector<std::shared_ptr<const Origin>>;

struct Subgraph {
  std::string name;
  std::unique_ptr<Graph> graph;
};

// Everything that a node is made from.
struct NodeSpec {
  NodeSpec(const OpDef& definition, Values operands, Attributes settings = {}, size_t outputs = 1);
  NodeSpec(NodeSpec&&) noexcept;
  ~NodeSpec();

  const OpDef* op;
  Values inputs;  // Null for an omitted optional input.
  Attributes attributes;
  size_t output_count;
  std::vector<size_t> omitted_outputs;
  std::vector<Subgraph> subgraphs;
  // What the source says of the outputs, for where inference knows nothing.
  Types declared;
  Origins origins;
};

class Node {
 public:
  // Fills in defaults and infers the outputs' types. Throws Error if the inputs or attributes do not fit the operator.
  // The node is not in the graph's order until it is inserted.
  Node(Graph& graph, NodeSpec spec);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const OpDef& op() const { return *op_; }
  bool is(const OpDef& op) const { return op_ == &op; }
  bool has(Trait trait) const { return op_->has(trait); }
  const Attributes& attributes() const { return attributes_; }
  template <class T>
  bool has(Attr<T> key) const {
    return attributes_.has(key);
  }
  template <class T>
  decltype(auto) get(Attr<T> key) const {
    return attributes_.get(key);
  }
  template <class T>
  T get_or(Attr<T> key, std::type_identity_t<T> fallback) const {
    return attributes_.get_or(key, std::move(fallback));
  }
  std::span<const Subgraph> subgraphs() const { return subgraphs_; }
  // Throws Error if there is none of that name.
  const Graph& subgraph(std::string_view name) const;

  // Omitted optional inputs are null, and trailing ones are dropped.
  const Values& inputs() const { return inputs_; }
  // Null if it is omitted.
  Value* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  size_t output_count() const { return output_count_; }
  Value* output(size_t index = 0) const;
  Values outputs() const;
  // True if no output but the first is read.
  bool uses_only_first_output() const;

  Graph& graph() const { return *graph_; }
  // Null at the end of the graph.
  Node* next() const;
  // The graph's outputs are the inputs of one last node, which iteration leaves out.
  bool is_return() const;

  // The source nodes that it stands for, its own first.
  const Origins& origins() const { return origins_; }
  std::string_view name() const;
  // What messages and patterns call it: its name, or else that of its result, or else that of its origin's result.
  std::string_view label() const;
  // `Conv "/block/conv"`, for messages.
  std::string describe() const;

 private:
  friend class Graph;

  void check_inputs() const;
  Types infer();
  void attach(size_t index, Value* value);
  void detach(size_t index);

  const OpDef* op_;
  Graph* graph_;
  Attributes attributes_;
  Values inputs_;
  std::vector<size_t> use_slots_;  // Where each input's use lies in its value's list, for removal in constant time.
  size_t output_count_;
  std::unique_ptr<Value[]> outputs_;  // NOLINT(*-avoid-c-arrays): Values never move.
  std::vector<Subgraph> subgraphs_;
  Origins origins_;

  Node* previous_ = nullptr;
  Node* next_ = nullptr;
  uint64_t position_ = 0;
  bool stale_ = false;  // An input's type has changed since inference.
};

}  // namespace cleave
