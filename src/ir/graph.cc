#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"
#include "ir/sizes.h"

namespace cleave {
namespace {

// Positions leave room between neighbours, so that an insertion seldom renumbers.
constexpr uint64_t kPositionGap = uint64_t{1} << 24;

const OpDef& return_op() {
  static const OpDef op{.name = "Return", .traits = kOpaque | kUndeclaredAttributes};
  return op;
}

bool is_dead(const Node& node) {
  return std::ranges::all_of(node.outputs(), [](const Value* output) { return output->uses().empty(); });
}

}  // namespace

Graph::Graph(Model& model, Graph* parent) : model_(&model), parent_(parent) {
  return_ = std::make_unique<Node>(*this, NodeSpec(return_op(), {}, {}, 0));
  return_->position_ = UINT64_MAX;
  first_ = return_.get();
}

Graph::~Graph() {
  // Last to first, so that each value outlives its users.
  Node* node = return_->previous_;
  return_.reset();
  while (node != nullptr) delete std::exchange(node, node->previous_);
}

Values Graph::inputs() const {
  Values values;
  for (const auto& input : inputs_) values.push_back(input.get());
  return values;
}

bool Graph::is_visible_at(const Value& value, const Node& node) {
  if (value.graph() == nullptr) return true;
  const Node* reader = &node;
  while (reader != nullptr && reader->graph_ != value.graph()) reader = reader->graph_->owner_;
  return reader != nullptr && (value.producer() == nullptr || precedes(*value.producer(), *reader));
}

Value* Graph::add_input(Port port, Type type) {
  try {
    check_sizes(type);
  } catch (const Error& error) {
    fail("the input \"{}\": {}", port.name, error.what());
  }
  Value& input = *inputs_.emplace_back(std::make_unique<Value>());
  input.type_ = std::move(type);
  input.input_of_ = this;
  input.label_ = port.name;
  input_ports_.push_back(std::move(port));
  return &input;
}

void Graph::remove_input(size_t index) {
  if (!inputs_.at(index)->uses().empty()) bug("the input \"{}\" is still used", input_ports_[index].name);
  inputs_.erase(inputs_.begin() + static_cast<ptrdiff_t>(index));
  input_ports_.erase(input_ports_.begin() + static_cast<ptrdiff_t>(index));
}

void Graph::add_output(Port port, Value* value) {
  return_->inputs_.emplace_back();
  return_->use_slots_.emplace_back();
  return_->attach(output_ports_.size(), value);
  output_ports_.push_back(std::move(port));
}

void Graph::clear_outputs() {
  for (size_t i = 0; i < output_ports_.size(); ++i) return_->detach(i);
  return_->inputs_.clear();
  return_->use_slots_.clear();
  output_ports_.clear();
}

void Graph::assign_position(Node& node) {
  // Widens a window from the new node on until its positions are sparse enough, then spreads it evenly.
  const uint64_t floor = node.previous_ != nullptr ? node.previous_->position_ : 0;
  uint64_t count = 1;
  const Node* limit = node.next_;
  while (!limit->is_return() && limit->position_ - floor <= count * (count + 1)) {
    limit = limit->next_;
    ++count;
  }
  const uint64_t step = std::min(kPositionGap, (limit->position_ - floor) / (count + 1));
  uint64_t position = floor;
  for (Node* spread = &node; spread != limit; spread = spread->next_) {
    position += step;
    spread->position_ = position;
  }
}

Node& Graph::insert(std::unique_ptr<Node> owned, Node& before) {
  if (owned->graph_ != this || before.graph_ != this) bug("{} belongs to another graph", owned->describe());
  Node& node = *owned.release();
  node.next_ = &before;
  node.previous_ = std::exchange(before.previous_, &node);
  (node.previous_ != nullptr ? node.previous_->next_ : first_) = &node;
  assign_position(node);
  ++size_;
  return node;
}

void Graph::erase(Node& node) {
  if (!is_dead(node)) bug("{} is still used", node.describe());
  node.next_->previous_ = node.previous_;
  (node.previous_ != nullptr ? node.previous_->next_ : first_) = node.next_;
  --size_;
  delete &node;
}

void Graph::remove_dead_nodes() {
  for (Node* node = return_->previous_; node != nullptr;) {
    Node& current = *std::exchange(node, node->previous_);
    if (is_dead(current)) {
      erase(current);
      continue;
    }
    for (const Subgraph& subgraph : current.subgraphs_) subgraph.graph->remove_dead_nodes();
  }
}

void Graph::set_input(Node& node, size_t index, Value* value) {
  node.detach(index);
  node.attach(index, value);
  node.stale_ = true;
}

void Graph::replace_uses(Value& old_value, Value& new_value) {
  if (&old_value == &new_value) return;
  while (!old_value.uses_.empty()) {
    const Use use = old_value.uses_.back();
    set_input(*use.user, use.index, &new_value);
  }
}

void Graph::set_type(Value& value, Type type) {
  if (value.type_ == type) return;
  value.type_ = std::move(type);
  for (const Use& use : value.uses_) use.user->stale_ = true;
}

void Graph::copy_types(const Node& from, Node& to) {
  for (size_t i = 0; i < from.output_count(); ++i) to.output(i)->type_ = from.output(i)->type_;
  to.stale_ = from.stale_;
}

void Graph::refresh(Node& node) {
  bool stale = std::exchange(node.stale_, false);
  for (const Subgraph& subgraph : node.subgraphs_) stale |= std::exchange(subgraph.graph->return_->stale_, false);
  if (!stale) return;
  const uint64_t mark = Dim::mark();
  const Types types = node.infer();
  for (size_t i = 0; i < types.size(); ++i) set_type(*node.output(i), refine(node.output(i)->type(), types[i], mark));
}

void Graph::infer_afresh() {
  for_each_node(*this, [](Node& node) {
    Types types = node.infer();
    for (size_t i = 0; i < types.size(); ++i) {
      Type& type = node.output(i)->type_;
      // The source's word on an unknown operator's element type still holds; that on its shape may not.
      if (types[i].dtype == DType::kUnknown && types[i].container.empty()) {
        types[i] = {.dtype = type.dtype, .shape = types[i].shape, .container = type.container};
      }
      type = std::move(types[i]);
    }
    node.stale_ = false;
  });
}

void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit) {
  for (Node& node : graph) {
    for (const Subgraph& subgraph : node.subgraphs()) for_each_node(*subgraph.graph, visit);
    visit(node);
  }
}

void for_each_operand(const Node& node, const std::function<void(Value&)>& visit) {
  for (Value* input : node.inputs()) {
    if (input != nullptr) visit(*input);
  }
  for (const Subgraph& subgraph : node.subgraphs()) {
    for (const Node& inner : *subgraph.graph) for_each_operand(inner, visit);
    for_each_operand(subgraph.graph->return_node(), visit);
  }
}

}  // namespace cleave
