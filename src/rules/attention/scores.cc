#include "rules/attention/scores.h"

#include <algorithm>

#include "rules/attention/heads.h"

namespace cleave {
namespace {

constexpr int kMostSteps = 8;
// Adding any plausible score to a fill this low leaves it as it is, so such a Where is the same as a bias.
constexpr double kAbsorbingFill = -1e30;

// The fewest elementwise steps back to a MatMul of computed operands; more than `limit` if there is none.
int steps_to_product(const Value* value, int limit) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || limit < 0) return kMostSteps + 1;
  if (node->is(op::MatMul)) return node->input(1)->constant() == nullptr ? 0 : kMostSteps + 1;
  int fewest = kMostSteps + 1;
  if (!node->has(kElementwise) || node->inputs().size() > 3) return fewest;
  for (const Value* input : node->inputs()) fewest = std::min(fewest, 1 + steps_to_product(input, limit - 1));
  return fewest;
}

// baddbmm with beta 0 adds a tensor that it never filled, times 0.
bool is_zero_everywhere(Value* value) {
  if (const Node* fill = value->produced_by(op::ConstantOfShape))
    return fill->attributes().tensor("value").to_doubles()[0] == 0;
  if (const Node* expand = value->produced_by(op::Expand)) return is_zero_everywhere(expand->input(0));
  m::Any operand;
  m::Scalar factor;
  if (!Patch::match_shared(value, m::Mul(operand, factor))) return is_filled_with(value, 0);
  return 0 * factor.value() == 0 && is_zero_everywhere(operand);
}

// Walks from the Softmax back to the product. `scores_.scale` is then what multiplies the step at hand.
class ScoreReader {
 public:
  explicit ScoreReader(Patch& patch) : patch_(patch) {}

  Scores read(Value* value) {
    while (value->produced_by(op::MatMul) == nullptr) {
      const Node& step = *value->producer();
      patch_.consume(step);
      if (const auto scaled = as_scaled(value)) {
        scores_.scale *= scaled->factor;
        value = scaled->operand;
      } else if (step.is(op::Add) || step.is(op::Sub)) {
        value = read_sum(step);
      } else if (step.is(op::Where)) {
        value = read_choice(step);
      } else {
        fail("the scores pass through {}", step.describe());
      }
      if (!comes_from_product(value)) fail("{} does not add a mask to the scores", step.describe());
    }
    scores_.product = value->producer();
    patch_.consume(*scores_.product);
    return scores_;
  }

 private:
  Value* number(double value) { return patch_.scalar(DType::kF32, value); }

  void add_bias(Value* bias, double factor) {
    if (factor != 1) bias = patch_.add(op::Mul, {bias, number(factor)});
    scores_.bias = scores_.bias == nullptr ? bias : patch_.add(op::Add, {bias, scores_.bias});
  }

  Value* read_sum(const Node& sum) {
    const bool is_second =
        sum.is(op::Add) && steps_to_product(sum.input(1), kMostSteps) < steps_to_product(sum.input(0), kMostSteps);
    Value* scores = sum.input(is_second ? 1 : 0);
    Value* bias = sum.input(is_second ? 0 : 1);
    if (!is_zero_everywhere(bias) || !have_same_shape(scores, sum.output())) {
      add_bias(bias, sum.is(op::Sub) ? -scores_.scale : scores_.scale);
    }
    return scores;
  }

  Value* read_choice(const Node& where) {
    const bool fills_where_set = single_element(where.input(1)).has_value();
    const auto fill = single_element(where.input(fills_where_set ? 1 : 2));
    if (!fill) fail("{} does not fill the scores with a constant", where.describe());
    Value* condition = where.input(0);
    const double scaled_fill = *fill * scores_.scale;
    if (scaled_fill <= kAbsorbingFill) {
      Value* set = number(fills_where_set ? scaled_fill : 0);
      add_bias(patch_.add(op::Where, {condition, set, number(fills_where_set ? 0 : scaled_fill)}), 1);
    } else if (scores_.bias == nullptr && scores_.keep == nullptr) {
      scores_.keep = fills_where_set ? patch_.add(op::Not, {condition}) : condition;
      scores_.fill = scaled_fill;
    } else {
      fail("another mask follows the fill of {:g} by {}", *fill, where.describe());
    }
    return where.input(fills_where_set ? 2 : 1);
  }

  Patch& patch_;
  Scores scores_;
};

}  // namespace

bool comes_from_product(Value* value) { return steps_to_product(value, kMostSteps) <= kMostSteps; }

Scores read_scores(Patch& patch, Value* softmax_input) { return ScoreReader(patch).read(softmax_input); }

}  // namespace cleave
