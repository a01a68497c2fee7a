#include "rewrite/patch.h"

#include <algorithm>

#include "base/error.h"
#include "ir/model.h"

namespace cleave {

Patch::~Patch() {
  while (!staged_.empty()) staged_.pop_back();
  std::ranges::sort(touched_constants_);
  touched_constants_.erase(std::unique(touched_constants_.begin(), touched_constants_.end()), touched_constants_.end());
  for (Value* constant : touched_constants_) graph().model().release(*constant);
}

bool Patch::match(Value* value, const m::Pattern& pattern) {
  return value != nullptr && m::match(*value, pattern, consumed_);
}

bool Patch::match_shared(Value* value, const m::Pattern& pattern) {
  std::vector<const Node*> ignored;
  return value != nullptr && m::match(*value, pattern, ignored);
}

Outcome Patch::replace(Value* old_value, Value* new_value) {
  if (old_value == nullptr || new_value == nullptr) bug("a replacement is null");
  // The source's own types need not be consistent: it may be damaged, or this may be a branch that is never taken.
  if (contradicts(old_value->type(), new_value->type())) {
    throw_decline("it would replace \"{}\", of type {}, by {}", old_value->label(), old_value->type(),
                  new_value->type());
  }
  if (old_value != new_value) replacements_.push_back({old_value, new_value});
  return {Outcome::kRewritten};
}

Outcome Patch::replace(const Node& node, const Values& outputs) {
  for (size_t i = 0; i < std::min(outputs.size(), node.output_count()); ++i) {
    if (!node.output(i)->is_omitted()) replace(node.output(i), outputs[i]);
  }
  return {Outcome::kRewritten};
}

Value* Patch::constant(const Tensor& tensor) { return touched_constants_.emplace_back(Builder::constant(tensor)); }

bool Patch::is_writable(const Node& node) {
  const Model& model = node.graph().model();
  return model.schemas == nullptr || model.schemas->why_unwritable(node, model.opset).empty();
}

// Every node of the graph has passed this check, so the fault can only be the rule's.
void Patch::check(const NodeSpec& spec) const {
  const std::string fault = spec.op->attribute_violation(spec.attributes);
  if (!fault.empty()) bug("a new {}: {}", spec.op->name, fault);
}

Node& Patch::place(std::unique_ptr<Node> node) { return *staged_.emplace_back(std::move(node)); }

}  // namespace cleave
