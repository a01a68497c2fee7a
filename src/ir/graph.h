// A list of nodes in topological order, with its inputs and outputs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/node.h"

namespace cleave {

class Model;

// The name by which an input or output is known outside the graph.
struct Port {
  std::string name;
  // The source's own ValueInfoProto, serialised, which is written back as it is. Clear it when the type is edited.
  std::string declaration;
  // For an input: what is used when the caller feeds nothing.
  std::optional<Tensor> default_value;
};

// Readers and edits use the changing methods. After them, only a Patch does.
class Graph {
 public:
  // `parent` is the graph whose values this one may read, if it is to be a subgraph.
  Graph(Model& model, Graph* parent);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  class Iterator {
   public:
    explicit Iterator(Node* node) : node_(node) {}
    Node& operator*() const { return *node_; }
    Iterator& operator++() {
      node_ = node_->next();
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    Node* node_;
  };
  Iterator begin() const { return Iterator(first()); }
  static Iterator end() { return Iterator(nullptr); }
  // Null if there are no nodes.
  Node* first() const { return first_->is_return() ? nullptr : first_; }
  size_t size() const { return size_; }

  Model& model() const { return *model_; }
  Graph* parent() const { return parent_; }
  Node* owner() const { return owner_; }
  Node& return_node() const { return *return_; }

  Values inputs() const;
  const Values& outputs() const { return return_->inputs(); }
  const std::vector<Port>& input_ports() const { return input_ports_; }
  const std::vector<Port>& output_ports() const { return output_ports_; }
  Port& input_port(size_t index) { return input_ports_.at(index); }
  Port& output_port(size_t index) { return output_ports_.at(index); }

  // Whether `value` is computed before `node`, which may lie in a subgraph of its graph. Constant time.
  static bool is_visible_at(const Value& value, const Node& node);
  // For two nodes of one graph.
  static bool precedes(const Node& a, const Node& b) { return a.position_ < b.position_; }

  Value* add_input(Port port, Type type);
  // It must be unused.
  void remove_input(size_t index);
  void add_output(Port port, Value* value);
  void clear_outputs();
  Node& insert(std::unique_ptr<Node> node, Node& before);
  // Its outputs must be unused.
  void erase(Node& node);
  // In subgraphs too.
  void remove_dead_nodes();

  static void set_input(Node& node, size_t index, Value* value);
  static void replace_uses(Value& old_value, Value& new_value);
  static void set_origins(Node& node, Origins origins) { node.origins_ = std::move(origins); }
  // Marks the value's users for `refresh` if this changes anything.
  static void set_type(Value& value, Type type);
  // For a copy that nothing reads yet. The original may know more of its types than inference finds.
  static void copy_types(const Node& from, Node& to);
  // Infers the node's types again if its inputs have become better known, keeping what was known before.
  static void refresh(Node& node);
  // Forgets every node's types and infers them anew, for when an input's type was edited.
  void infer_afresh();

  std::string name;
  std::string doc;

 private:
  friend class Node;

  static void assign_position(Node& node);

  Model* model_;
  Graph* parent_;
  Node* owner_ = nullptr;
  std::vector<std::unique_ptr<Value>> inputs_;
  std::vector<Port> input_ports_;
  std::vector<Port> output_ports_;
  std::unique_ptr<Node> return_;
  Node* first_;  // Owns the nodes from here up to return_.
  size_t size_ = 0;
};

// Visits every node in order, each after the nodes of its subgraphs.
void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit);
// Visits each use that ends if the node is erased: its inputs, and all that its subgraphs read.
void for_each_operand(const Node& node, const std::function<void(Value&)>& visit);

}  // namespace cleave
