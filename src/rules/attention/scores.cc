#include "rules/attention/scores.h"

#include <algorithm>
#include <utility>

#include "rules/attention/heads.h"

namespace cleave {
namespace {

constexpr int kMostScoreSteps = 8;
// Adding any plausible score to a fill this low leaves it as it is, so such a Where can join other masks in a bias.
constexpr double kAbsorbingFill = -1e30;

// The fewest elementwise steps back to a MatMul of computed operands; more than `limit` if there is none.
int steps_to_product(const Value* value, int limit) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || limit < 0) return kMostScoreSteps + 1;
  if (node->is(op::MatMul)) return node->input(1)->constant() == nullptr ? 0 : kMostScoreSteps + 1;
  int fewest = kMostScoreSteps + 1;
  if (!node->has(kElementwise) || node->inputs().size() > 3) return fewest;
  for (const Value* input : node->inputs()) fewest = std::min(fewest, 1 + steps_to_product(input, limit - 1));
  return fewest;
}

// baddbmm with beta 0 adds a tensor that it never filled, times 0.
bool is_zero_everywhere(Value* value) {
  if (const Node* fill = value->produced_by(op::ConstantOfShape)) return fill->get(attr::kValue).to_doubles()[0] == 0;
  if (const Node* expand = value->produced_by(op::Expand)) return is_zero_everywhere(expand->input(0));
  m::Any operand;
  m::Scalar factor;
  if (!Patch::match_shared(value, m::Mul(operand, factor))) return is_filled_with(value, 0);
  return 0 * factor.value() == 0 && is_zero_everywhere(operand);
}

// Goes back to the product, and then applies each step to the scale and the masks, in the order of the source.
class ScoreReader {
 public:
  explicit ScoreReader(Patch& patch) : patch_(patch) {}

  Scores read(Value* value) {
    read_up_to(value);
    return scores_;
  }

 private:
  void read_up_to(Value* value) {
    const Node& step = *value->producer();
    patch_.consume(step);
    if (step.is(op::MatMul)) {
      scores_.product = &step;
    } else if (const auto scaled = as_scaled(value)) {
      read_operand(step, scaled->operand);
      scores_.scale *= scaled->factor;
      if (scores_.keep != nullptr) scores_.fill *= scaled->factor;
      if (scores_.bias != nullptr) scores_.bias = patch_.add(op::Mul, {scores_.bias, number(scaled->factor)});
    } else if (step.is(op::Add) || step.is(op::Sub)) {
      read_sum(step);
    } else if (step.is(op::Where)) {
      read_choice(step);
    } else {
      throw_decline("the scores pass through {}", step.describe());
    }
  }

  void read_operand(const Node& step, Value* scores) {
    if (!comes_from_product(scores)) throw_decline("{} does not add a mask to the scores", step.describe());
    read_up_to(scores);
  }

  Value* number(double value) { return patch_.scalar(DType::kF32, value); }

  // A Where hides whatever the scores hold, such as the NaN of an unfilled cache, so it stays one if it is the last
  // mask.
  void make_way_for(const Node& mask) {
    if (scores_.keep == nullptr) return;
    if (scores_.fill > kAbsorbingFill)
      throw_decline("another mask follows a fill of {:g}, at {}", scores_.fill, mask.describe());
    Value* bias = scores_.bias != nullptr ? scores_.bias : number(0);
    scores_.bias = patch_.add(op::Where, {std::exchange(scores_.keep, nullptr), bias, number(scores_.fill)});
    scores_.fill = 0;
  }

  void read_sum(const Node& sum) {
    const bool is_second = sum.is(op::Add) && steps_to_product(sum.input(1), kMostScoreSteps) <
                                                  steps_to_product(sum.input(0), kMostScoreSteps);
    Value* scores = sum.input(is_second ? 1 : 0);
    Value* bias = sum.input(is_second ? 0 : 1);
    read_operand(sum, scores);
    if (is_zero_everywhere(bias) && have_same_shape(scores, sum.output())) return;
    make_way_for(sum);
    if (scores_.bias != nullptr) {
      scores_.bias = patch_.add(sum.op(), {scores_.bias, bias});
    } else {
      scores_.bias = sum.is(op::Sub) ? patch_.add(op::Neg, {bias}) : bias;
    }
  }

  void read_choice(const Node& where) {
    const bool fills_where_set = single_element(where.input(1)).has_value();
    const auto fill = single_element(where.input(fills_where_set ? 1 : 2));
    if (!fill) throw_decline("{} does not fill the scores with a constant", where.describe());
    read_operand(where, where.input(fills_where_set ? 2 : 1));
    make_way_for(where);
    Value* condition = where.input(0);
    scores_.keep = fills_where_set ? patch_.add(op::Not, {condition}) : condition;
    scores_.fill = *fill;
  }

  Patch& patch_;
  Scores scores_;
};

}  // namespace

bool comes_from_product(Value* value) { return steps_to_product(value, kMostScoreSteps) <= kMostScoreSteps; }

Scores read_scores(Patch& patch, Value* softmax_input) { return ScoreReader(patch).read(softmax_input); }

}  // namespace cleave
