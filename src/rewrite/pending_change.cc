#include "rewrite/pending_change.h"

#include <algorithm>

#include "base/error.h"

namespace cleave {
namespace {

// Without a limit, a long chain of merges would take quadratic time.
constexpr size_t kMostOrigins = 32;

Node* as_mutable(const Node& node) { return node.output()->producer(); }

// A lowering puts Transposes around a layer, and they bear its name. They must not pass that on to its neighbours.
bool is_borrowed(const Origin& origin, const Node& bearer) {
  return bearer.is(op::Transpose) && origin.op != op::Transpose.name;
}

}  // namespace

PendingChange::PendingChange(Patch& patch) : patch_(patch) {
  for (const auto& node : patch_.staged_) staged_.insert(node.get());
  std::erase_if(patch_.replacements_, [](const auto& replacement) { return replacement.old_value->uses().empty(); });
  choose_anchor();
  find_dying_nodes();
  measure_growth();
}

void PendingChange::choose_anchor() {
  for (const auto& [old_value, new_value] : patch_.replacements_) {
    Node* producer = old_value->producer();
    if (producer == nullptr || &producer->graph() != &patch_.root_.graph()) continue;
    if (anchor_ == nullptr || Graph::precedes(*producer, *anchor_)) anchor_ = producer;
  }
  if (anchor_ == nullptr) anchor_ = as_mutable(patch_.root_);
}

bool PendingChange::is_needed(const Value* value) const {
  const auto change = use_change_.find(value);
  return std::ssize(value->uses()) + (change == use_change_.end() ? 0 : change->second) > 0;
}

void PendingChange::find_dying_nodes() {
  std::vector<Node*> candidates;
  std::unordered_map<const Value*, Value*> successor;
  for (const auto& node : patch_.staged_) candidates.push_back(node.get());
  for (const auto& [old_value, new_value] : patch_.replacements_) {
    use_change_[old_value] -= std::ssize(old_value->uses());
    use_change_[new_value] += std::ssize(old_value->uses());
    successor[old_value] = new_value;
    candidates.push_back(old_value->producer());
  }
  while (!candidates.empty()) {
    Node* node = candidates.back();
    candidates.pop_back();
    if (node == nullptr || is_dying_.contains(node)) continue;
    if (std::ranges::any_of(node->outputs(), [&](const Value* output) { return is_needed(output); })) continue;
    is_dying_.insert(node);
    dying_.push_back(node);
    for_each_operand(*node, [&](Value& read) {
      const auto replaced = successor.find(&read);
      Value* operand = replaced == successor.end() ? &read : replaced->second;
      --use_change_[operand];
      if (operand->constant() != nullptr) patch_.touched_constants_.push_back(operand);
      // A subgraph's own nodes go with their owner.
      const bool is_outer = operand->graph() == &node->graph() || Graph::is_visible_at(*operand, *node);
      if (is_outer) candidates.push_back(operand->producer());
    });
  }
}

void PendingChange::measure_growth() {
  std::unordered_map<const Value*, int64_t> staged_uses;
  for (const auto& node : patch_.staged_) {
    for_each_operand(*node, [&](Value& operand) {
      ++staged_uses[&operand];
      use_change_.try_emplace(&operand, 0);
    });
  }
  // The order of a sum does not matter, so iterating by address is safe here.
  for (const auto& [value, change] : use_change_) {
    if (value->constant() == nullptr) continue;
    const bool was_needed = std::ssize(value->uses()) > staged_uses[value];
    const auto bytes = static_cast<int64_t>(value->constant()->byte_size());
    growth_ += (is_needed(value) ? bytes : 0) - (was_needed ? bytes : 0);
  }
}

std::string PendingChange::obstacle() const {
  if (patch_.replacements_.empty()) return "it would change nothing";
  for (const Node* node : patch_.consumed_) {
    if (!is_dying_.contains(node)) return format("the result of {} is used outside the pattern", node->describe());
  }
  const auto is_ready = [&](const Value* value, const Node& at) {
    return value == nullptr || is_staged(value->producer()) || Graph::is_visible_at(*value, at);
  };
  for (const Node* node : added()) {
    for (const Value* input : node->inputs()) {
      if (!is_ready(input, *anchor_)) return format("\"{}\" is computed too late", input->label());
    }
  }
  for (const auto& [old_value, new_value] : patch_.replacements_) {
    if (new_value->constant() != nullptr) continue;
    const Node* producer = old_value->producer();
    if (producer == nullptr || &producer->graph() != &anchor_->graph()) {
      return format("\"{}\" is not computed in this graph", old_value->label());
    }
    if (!is_ready(new_value, *producer)) return format("\"{}\" is computed too late", new_value->label());
  }
  return "";
}

std::vector<const Node*> PendingChange::added() const {
  std::vector<const Node*> nodes;
  for (const auto& node : patch_.staged_) {
    if (!is_dying_.contains(node.get())) nodes.push_back(node.get());
  }
  return nodes;
}

std::vector<const Node*> PendingChange::removed() const {
  std::vector<const Node*> nodes;
  for (const Node* node : dying_) {
    if (!is_staged(node)) nodes.push_back(node);
  }
  return nodes;
}

Origins PendingChange::merged_origins() const {
  Origins origins = patch_.root_.origins();
  for (const Node* node : removed()) {
    for (const auto& origin : node->origins()) {
      if (origins.size() >= kMostOrigins) return origins;
      if (!is_borrowed(*origin, *node) && std::ranges::find(origins, origin) == origins.end())
        origins.push_back(origin);
    }
  }
  return origins;
}

void PendingChange::redirect_uses() {
  for (const auto& [old_value, new_value] : patch_.replacements_) {
    if (new_value->label().empty()) new_value->set_label(old_value->label());
    if (old_value->constant() != nullptr) patch_.touched_constants_.push_back(old_value);
    if (is_staged(new_value->producer())) {
      Graph::set_type(*new_value, refine(old_value->type(), new_value->type(), patch_.mark_));
    }
    Graph::replace_uses(*old_value, *new_value);
  }
}

Node* PendingChange::apply() {
  for (const auto& [old_value, new_value] : patch_.replacements_) {
    const auto is_new = [&](const Use& use) { return is_staged(use.user) && !is_dying_.contains(use.user); };
    if (std::ranges::any_of(old_value->uses(), is_new))
      bug("a new node reads \"{}\", which is replaced", old_value->label());
  }
  const Origins origins = merged_origins();
  Graph& graph = anchor_->graph();
  Node* resume = as_mutable(patch_.root_);
  for (auto& staged : patch_.staged_) {
    if (staged->origins().empty()) Graph::set_origins(*staged, origins);
    Node& node = graph.insert(std::move(staged), *anchor_);
    if (Graph::precedes(node, *resume)) resume = &node;
  }
  patch_.staged_.clear();
  redirect_uses();
  while (resume != nullptr && is_dying_.contains(resume)) resume = resume->next();
  for (Node* node : dying_) node->graph().erase(*node);
  return resume;
}

}  // namespace cleave
