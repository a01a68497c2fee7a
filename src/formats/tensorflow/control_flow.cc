#include "formats/tensorflow/control_flow.h"

#include <algorithm>

#include "ir/model.h"

namespace cleave::tensorflow_format {
namespace {

Value* as_condition(Emitter& emitter, Value* value) { return as_scalar(Expr(emitter, value).to(DType::kBool)); }

std::optional<int64_t> item_rank_of(const Operand& operand) {
  if (!operand.list || operand.list->items == nullptr || !operand.list->items->has_shape()) return std::nullopt;
  return operand.list->items->rank() - 1;
}

// The one tensor that stands for an operand when it crosses the edge of a subgraph.
Value* crossing(Emitter& emitter, const Operand& operand, std::optional<int64_t> item_rank) {
  if (!operand.list) return operand.value;
  operand.list->note_read();
  return operand.list->stacked(emitter, item_rank);
}

Operand arrived(const Operand& like, Value* value) {
  if (!like.list) return value;
  List list = like.list->holding(value);
  list.trace = nullptr;
  return list;
}

std::unique_ptr<Graph> new_subgraph(const Emitter& emitter) {
  return std::make_unique<Graph>(emitter.graph().model(), &emitter.graph());
}

class LoopBuilder {
 public:
  LoopBuilder(Emitter& outer, const Operands& initial, const Step& condition, const Step& body)
      : outer_(outer), condition_(condition), step_(body) {
    for (const Operand& operand : initial) {
      Variable& variable = variables_.emplace_back(Variable{operand});
      if (!operand.list || operand.list->items != nullptr) carry(variable, std::nullopt);
      if (operand.list) operand.list->note_read();
    }
    starts_ = as_condition(outer, condition(outer.graph(), initial).front().tensor());
  }

  Operands build() {
    // Each further pass carries one more list or frees one more size, so this ends.
    do {
      translate_body();
    } while (revise_variables());
    return results_of(add_node());
  }

 private:
  struct Variable {
    Operand initial;
    // Null for a blank list whose items are collected as the loop's stacked output, which copies nothing.
    Value* start = nullptr;
    Type type;
    std::vector<bool> is_free;
    Operand current;
    Operand next;
  };

  void carry(Variable& variable, std::optional<int64_t> item_rank) {
    variable.start = crossing(outer_, variable.initial, item_rank);
    variable.type = {variable.start->dtype(), variable.start->type().shape};
    variable.is_free.assign(variable.start->has_shape() ? variable.start->rank() : 0, false);
  }

  void translate_body() {
    body_ = new_subgraph(outer_);
    body_->add_input({"iteration"}, {DType::kI64, Shape{}});
    body_->add_input({"proceeds"}, {DType::kBool, Shape{}});
    Operands state;
    for (Variable& variable : variables_) {
      if (variable.start != nullptr) {
        variable.current = arrived(variable.initial, body_->add_input({"state"}, variable.type));
      } else {
        variable.current = variable.initial;
        variable.current.list->trace = std::make_shared<ListTrace>();
      }
      state.push_back(variable.current);
    }
    const Operands next = step_(*body_, state);
    for (size_t i = 0; i < next.size(); ++i) variables_.at(i).next = next[i];
    Emitter inner(*body_, outer_.origin());
    continues_ = as_condition(inner, condition_(*body_, next).front().tensor());
  }

  // Whether the value is a variable that is 0 in the first pass, and 1 more in each.
  bool counts_passes(const Value* value) const {
    return std::ranges::any_of(variables_, [&](const Variable& variable) {
      if (variable.current.value != value || variable.next.value == nullptr) return false;
      const Node* sum = variable.next.value->produced_by(op::Add);
      return sum != nullptr && sum->input(0) == value && known_ints(sum->input(1)) == Ints{1} &&
             known_ints(variable.start) == Ints{0} && variable.next.value->has_rank(0);
    });
  }

  bool can_be_collected(const Variable& variable) const {
    const std::shared_ptr<ListTrace>& trace = variable.current.list->trace;
    if (!variable.next.list || variable.next.list->trace != trace || trace->is_read || trace->writes.size() != 1) {
      return false;
    }
    const Value* index = trace->writes.front().index;
    return index != nullptr ? counts_passes(index) : known_ints(variable.initial.list->count) == Ints{0};
  }

  static bool free_changing_sizes(Variable& variable) {
    const Value* next = variable.next.list ? variable.next.list->items : variable.next.value;
    if (next == nullptr || !next->has_shape() || !variable.type.shape) return false;
    Shape& shape = *variable.type.shape;
    if (next->rank() != std::ssize(shape)) {
      variable.type.shape.reset();
      return true;
    }
    bool has_changed = false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (variable.is_free[axis] || shape[axis] == next->shape()[axis]) continue;
      shape[axis] = Dim::unknown();
      variable.is_free[axis] = true;
      has_changed = true;
    }
    return has_changed;
  }

  bool revise_variables() {
    bool has_changed = false;
    for (Variable& variable : variables_) {
      if (variable.start != nullptr) {
        has_changed |= free_changing_sizes(variable);
      } else if (!can_be_collected(variable)) {
        carry(variable, item_rank_of(variable.next).value_or(0));
        has_changed = true;
      }
    }
    return has_changed;
  }

  // The number of passes, if the test only compares counters with limits from outside. Null otherwise.
  Expr trip_count(const Value* test, int depth = 0) {
    constexpr int kDeepestTest = 4;
    if (const Node* both = test->produced_by(op::And); both != nullptr && depth < kDeepestTest) {
      const Expr first = trip_count(both->input(0), depth + 1);
      const Expr second = trip_count(both->input(1), depth + 1);
      return first != nullptr && second != nullptr ? minimum(first, second) : nullptr;
    }
    const Node* less = test->produced_by(op::Less);
    if (less == nullptr || less->input(1)->graph() == body_.get() || !less->input(1)->has_rank(0)) return nullptr;
    const auto is_compared = [&](const Variable& variable) {
      return variable.next.value == less->input(0) && counts_passes(variable.current.value);
    };
    return std::ranges::any_of(variables_, is_compared) ? maximum(Expr(outer_, less->input(1)).to(DType::kI64), 0)
                                                        : nullptr;
  }

  Node& add_node() {
    trips_ = trip_count(continues_);
    Values inputs{trips_, trips_ != nullptr ? outer_.scalar(DType::kBool, 1) : starts_};
    Emitter inner(*body_, outer_.origin());
    body_->add_output({"proceeds"}, trips_ != nullptr ? body_->inputs()[1] : continues_);
    for (const Variable& variable : variables_) {
      if (variable.start == nullptr) continue;
      inputs.push_back(variable.start);
      body_->add_output({"state"}, crossing(inner, variable.next, item_rank_of(variable.current)));
    }
    for (const Variable& variable : variables_) {
      if (variable.start == nullptr) body_->add_output({"item"}, variable.current.list->trace->writes.front().item);
    }
    NodeSpec spec(op::Loop, inputs, {}, variables_.size());
    spec.subgraphs.push_back({"body", std::move(body_)});
    return outer_.add_node(std::move(spec));
  }

  // A Loop forgets the sizes of what it stacks. This states those that are known.
  List collected(const Variable& variable, Expr items) {
    const Value& item = *variable.current.list->trace->writes.front().item;
    ExprLikes shape{trips_ != nullptr ? trips_ : items.size(0)};
    for (int64_t axis = 0; axis < item.rank(); ++axis) {
      shape.push_back(item.dim(axis).is_constant() ? ExprLike(item.dim(axis).value()) : items.size(axis + 1));
    }
    items = reshape(items, shape);
    const List& blank = *variable.initial.list;
    if (known_ints(blank.count) != Ints{0}) {
      items = pad_to(items, 0, maximum(blank.count, items.size(0)), 0);
    }
    return *arrived(variable.initial, items).list;
  }

  Operands results_of(const Node& loop) {
    size_t carried = 0;
    size_t stacked = loop.inputs().size() - 2;
    Operands results;
    for (const Variable& variable : variables_) {
      results.push_back(variable.start != nullptr ? arrived(variable.initial, loop.output(carried++))
                                                  : collected(variable, {outer_, loop.output(stacked++)}));
    }
    return results;
  }

  Emitter& outer_;
  const Step& condition_;
  const Step& step_;
  std::vector<Variable> variables_;
  std::unique_ptr<Graph> body_;
  Value* starts_ = nullptr;
  Value* continues_ = nullptr;
  Value* trips_ = nullptr;
};

}  // namespace

Operands add_conditional(Emitter& emitter, Value* predicate, const Branch& if_true, const Branch& if_false) {
  Value* condition = as_condition(emitter, predicate);
  if (const auto known = known_ints(condition)) return (known->front() != 0 ? if_true : if_false)(emitter.graph());

  std::unique_ptr<Graph> then_graph = new_subgraph(emitter);
  std::unique_ptr<Graph> else_graph = new_subgraph(emitter);
  const Operands yes = if_true(*then_graph);
  const Operands no = if_false(*else_graph);
  Emitter then_emitter(*then_graph, emitter.origin());
  Emitter else_emitter(*else_graph, emitter.origin());
  for (size_t i = 0; i < yes.size(); ++i) {
    then_graph->add_output({"result"}, crossing(then_emitter, yes[i], item_rank_of(no[i])));
    else_graph->add_output({"result"}, crossing(else_emitter, no[i], item_rank_of(yes[i])));
  }
  NodeSpec spec(op::If, {condition}, {}, yes.size());
  spec.subgraphs.push_back({"then_branch", std::move(then_graph)});
  spec.subgraphs.push_back({"else_branch", std::move(else_graph)});
  const Node& node = emitter.add_node(std::move(spec));
  Operands results;
  for (size_t i = 0; i < yes.size(); ++i) {
    Operand& result = results.emplace_back(arrived(yes[i], node.output(i)));
    if (result.list) result.list->may_be_unsized = true;
  }
  return results;
}

Operands add_loop(Emitter& emitter, const Operands& initial, const Step& condition, const Step& body) {
  return LoopBuilder(emitter, initial, condition, body).build();
}

}  // namespace cleave::tensorflow_format
