#include "rewrite/pattern.h"

#include <algorithm>
#include <cmath>

#include "ops/queries.h"

namespace cleave::m {

Pattern::Pattern(const OpDef& op, std::initializer_list<Pattern> operands, Any* capture)
    : kind_(Kind::kOp), capture_(capture), op_(&op), operands_(operands) {}
Pattern::Pattern(const Pattern&) = default;
Pattern& Pattern::operator=(const Pattern&) = default;
Pattern::~Pattern() = default;

// A depth-first search over a list of goals, which backtracks over the operand orders of commutative nodes.
class Matcher {
 public:
  struct Goal {
    const Pattern* pattern;
    Value* value;
    const Node* reader;
  };

  explicit Matcher(std::vector<const Node*>& nodes) : nodes_(nodes) {}

  bool solve(std::vector<Goal> goals) {
    if (goals.empty()) return true;
    const Goal goal = goals.back();
    goals.pop_back();
    if (goal.value == nullptr || !fits(goal)) return false;

    Any* capture = goal.pattern->capture_;
    Value* const earlier = capture != nullptr ? capture->value_ : nullptr;
    if (earlier != nullptr && earlier != goal.value) return false;
    if (capture != nullptr) capture->value_ = goal.value;
    const bool solved = goal.pattern->op_ != nullptr ? solve_operands(goal, goals) : solve(std::move(goals));
    if (!solved && capture != nullptr) capture->value_ = earlier;
    return solved;
  }

 private:
  bool solve_operands(const Goal& goal, const std::vector<Goal>& rest) {
    const Node& node = *goal.value->producer();
    const std::vector<Pattern>& operands = goal.pattern->operands_;
    if (node.has(kCommutative) && node.inputs().size() != operands.size()) return false;
    const bool may_swap = node.has(kCommutative) && operands.size() == 2;
    nodes_.push_back(&node);
    for (size_t swap = 0; swap <= (may_swap ? 1 : 0); ++swap) {
      std::vector<Goal> goals = rest;
      for (size_t i = operands.size(); i-- > 0;) goals.push_back({&operands[i], node.input(i ^ swap), &node});
      if (solve(std::move(goals))) return true;
    }
    nodes_.pop_back();
    return false;
  }

  static std::optional<double> scalar_of(const Goal& goal) {
    const auto element = single_element(goal.value);
    if (!element || goal.value->rank() == 0 || goal.reader == nullptr) return element;
    const auto has_that_rank = [&](const Value* other) {
      return other != nullptr && other != goal.value && other->has_shape() && other->rank() >= goal.value->rank();
    };
    return std::ranges::any_of(goal.reader->inputs(), has_that_rank) ? element : std::nullopt;
  }

  static bool fits(const Goal& goal) {
    const Pattern& pattern = *goal.pattern;
    switch (pattern.kind_) {
      case Pattern::Kind::kAny:
        return true;
      case Pattern::Kind::kConstant:
        return goal.value->constant() != nullptr;
      case Pattern::Kind::kScalar:
        return scalar_of(goal).has_value();
      case Pattern::Kind::kNumber:
        return scalar_of(goal) == pattern.number_;
      case Pattern::Kind::kNear: {
        const auto element = scalar_of(goal);
        const double step = epsilon_of(goal.value->dtype()) * std::fabs(pattern.number_);
        return element && std::fabs(*element - pattern.number_) <= step;
      }
      case Pattern::Kind::kOp:
        return goal.value->produced_by(*pattern.op_) != nullptr && goal.value->output_index() == 0;
    }
    return false;
  }

  std::vector<const Node*>& nodes_;
};

bool match(Value& value, const Pattern& pattern, std::vector<const Node*>& nodes) {
  return Matcher(nodes).solve({{&pattern, &value, nullptr}});
}

}  // namespace cleave::m
