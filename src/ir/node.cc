#include "ir/node.h"

#include <algorithm>

#include "base/error.h"
#include "ir/graph.h"
#include "ir/model.h"
#include "ir/sizes.h"

namespace cleave {
namespace {

// Where inference has a size that nothing names, the file may know better.
void take_fixed_sizes(Type& inferred, const Type& declared) {
  if (!inferred.shape || !declared.shape || contradicts(inferred, declared)) return;
  for (size_t axis = 0; axis < inferred.shape->size(); ++axis) {
    const Dim stated = (*declared.shape)[axis];
    if (stated.is_constant() && (*inferred.shape)[axis].has_unknown_since(0)) (*inferred.shape)[axis] = stated;
  }
}

}  // namespace

const Shape& Value::shape() const {
  if (!type_.shape) throw_decline("the rank of \"{}\" is unknown", label_);
  return *type_.shape;
}

Dim Value::dim(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) throw_decline("axis {} is out of range for rank {}", axis, rank());
  return shape()[axis < 0 ? axis + rank() : axis];
}

Node* Value::produced_by(const OpDef& op) const {
  return producer_ != nullptr && producer_->is(op) ? producer_ : nullptr;
}

Graph* Value::graph() const { return producer_ != nullptr ? &producer_->graph() : input_of_; }

bool Value::is_graph_output() const {
  return std::ranges::any_of(uses_, [](const Use& use) { return use.user->is_return(); });
}

NodeSpec::NodeSpec(const OpDef& definition, Values operands, Attributes settings, size_t outputs)
    : op(&definition), inputs(std::move(operands)), attributes(std::move(settings)), output_count(outputs) {}
NodeSpec::NodeSpec(NodeSpec&&) noexcept = default;
NodeSpec::~NodeSpec() = default;

Node::Node(Graph& graph, NodeSpec spec)
    : op_(spec.op),
      graph_(&graph),
      attributes_(std::move(spec.attributes)),
      inputs_(std::move(spec.inputs)),
      output_count_(spec.output_count),
      outputs_(std::make_unique<Value[]>(spec.output_count)),  // NOLINT(*-avoid-c-arrays)
      subgraphs_(std::move(spec.subgraphs)),
      origins_(std::move(spec.origins)) {
  while (!has(kOpaque) && !inputs_.empty() && inputs_.back() == nullptr) inputs_.pop_back();
  if (const std::string fault = op_->attribute_violation(attributes_); !fault.empty())
    fail("{}: {}", describe(), fault);
  for (const Attribute& fallback : op_->attributes.defaults()) attributes_.set_default(fallback);
  for (const Subgraph& subgraph : subgraphs_) subgraph.graph->owner_ = this;
  for (const size_t index : spec.omitted_outputs) output(index)->omitted_ = true;
  check_inputs();

  spec.declared.resize(output_count_);
  Types types = infer();
  for (size_t i = 0; i < output_count_; ++i) {
    Type& type = types[i];
    if (type.dtype == DType::kUnknown && type.container.empty()) {
      type.dtype = spec.declared[i].dtype;
      type.container = spec.declared[i].container;
    }
    if (!type.shape) type.shape = spec.declared[i].shape;
    if (has(kOpaque)) take_fixed_sizes(type, spec.declared[i]);
    outputs_[i].type_ = std::move(type);
    outputs_[i].producer_ = this;
    outputs_[i].output_index_ = i;
  }

  // Last, since a constructor that throws must leave no use behind.
  use_slots_.resize(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) attach(i, inputs_[i]);
}

Node::~Node() {
  subgraphs_.clear();
  for (size_t i = inputs_.size(); i-- > 0;) detach(i);
}

void Node::check_inputs() const {
  const auto count = std::ssize(inputs_);
  if (count > op_->max_inputs) fail("{}: it has {} inputs, but takes at most {}", describe(), count, op_->max_inputs);
  const bool all_required = op_->min_inputs > 0 && op_->max_inputs == OpDef::kAnyNumber;
  for (int64_t i = 0; i < std::max<int64_t>(op_->min_inputs, all_required ? count : 0); ++i) {
    if (input(i) == nullptr) fail("{}: its input {} is missing", describe(), i);
  }
}

Types Node::infer() {
  Types types;
  try {
    if (op_->normalise != nullptr) {
      Attributes normalised = attributes_;
      op_->normalise(*this, normalised);
      attributes_ = std::move(normalised);
    }
    if (op_->infer != nullptr) types = op_->infer(*this);
    const Schemas* schemas = graph_->model().schemas.get();
    if (types.empty() && !has(kOpaque) && schemas != nullptr) types = schemas->infer(*this);
    for (const Type& type : types) check_sizes(type);
  } catch (const Error& error) {
    // A branch that cannot run on these shapes is legal, as long as it is never taken.
    if (graph_->parent() == nullptr) {
      if (dynamic_cast<const Decline*>(&error) != nullptr) throw_decline("{}: {}", describe(), error.what());
      fail("{}: {}", describe(), error.what());
    }
    types.clear();
  }
  types.resize(output_count_);
  return types;
}

void Node::attach(size_t index, Value* value) {
  inputs_[index] = value;
  if (value == nullptr) return;
  use_slots_[index] = value->uses_.size();
  value->uses_.push_back({this, index});
}

void Node::detach(size_t index) {
  Value* value = std::exchange(inputs_[index], nullptr);
  if (value == nullptr) return;
  const Use moved = value->uses_.back();
  value->uses_[use_slots_[index]] = moved;
  moved.user->use_slots_[moved.index] = use_slots_[index];
  value->uses_.pop_back();
}

const Graph& Node::subgraph(std::string_view name) const {
  const auto found = std::ranges::find(subgraphs_, name, &Subgraph::name);
  if (found == subgraphs_.end()) fail("the subgraph \"{}\" is missing", name);
  return *found->graph;
}

Value* Node::output(size_t index) const {
  if (index >= output_count_) bug("{} has no output {}", describe(), index);
  return &outputs_[index];
}

Values Node::outputs() const {
  Values values;
  for (size_t i = 0; i < output_count_; ++i) values.push_back(&outputs_[i]);
  return values;
}

bool Node::uses_only_first_output() const {
  for (size_t i = 1; i < output_count_; ++i) {
    if (!outputs_[i].uses().empty()) return false;
  }
  return true;
}

Node* Node::next() const { return next_ == nullptr || next_->is_return() ? nullptr : next_; }

bool Node::is_return() const { return this == &graph_->return_node(); }

std::string_view Node::name() const { return origins_.empty() ? std::string_view() : origins_.front()->name; }

std::string_view Node::label() const {
  if (!name().empty()) return name();
  if (output_count_ > 0 && !outputs_[0].label().empty()) return outputs_[0].label();
  return origins_.empty() ? std::string_view() : origins_.front()->output;
}

std::string Node::describe() const {
  return label().empty() ? std::string(op_->name) : format("{} \"{}\"", op_->name, label());
}

}  // namespace cleave
