#include "rules/attention/scores.h"

#include <algorithm>
#include <utility>

#include "analysis/reshaping.h"
#include "ops/expr/tensors.h"
#include "rules/attention/heads.h"

namespace cleave {
namespace {

constexpr int kMostScoreSteps = 8;
// Adding any plausible score to a fill this low leaves it as it is, so such a Where can join other masks in a bias.
constexpr double kAbsorbingFill = -1e30;

// Reshape(Reshape(scores) + masks), where the masks need the first axis as two: images and windows, or batch and heads.
struct SplitSum {
  const Node* split;
  // Both in the source's order.
  std::vector<const Node*> sums;
  Values masks;
};

// Goes back from `wide` through at most `limit` sums, to a Reshape of a value that has the shape of `narrow`.
std::optional<SplitSum> find_sums(const Value* wide, const Value* narrow, int limit) {
  if (const Node* split = wide->produced_by(op::Reshape); split != nullptr && have_same_shape(split->input(0), narrow))
    return SplitSum{split};
  const Node* sum = wide->produced_by(op::Add);
  for (const size_t side : {0, 1}) {
    if (sum == nullptr || limit == 0 || !have_same_shape(sum->input(side), wide) || !sum->input(1 - side)->has_shape())
      continue;
    std::optional<SplitSum> found = find_sums(sum->input(side), narrow, limit - 1);
    if (!found) continue;
    found->sums.push_back(sum);
    found->masks.push_back(sum->input(1 - side));
    return found;
  }
  return std::nullopt;
}

std::optional<SplitSum> as_split_sum(const Value* value) {
  constexpr int kMostMasks = 3;
  const Node* sum = value->produced_by(op::Reshape) ? value->producer()->input(0)->produced_by(op::Add) : nullptr;
  if (sum == nullptr || !value->has_shape() || !sum->output()->has_rank(value->rank() + 1)) return std::nullopt;
  const Shape& wide = sum->output()->shape();
  if (value->rank() < 3 || !std::equal(wide.begin() + 2, wide.end(), value->shape().begin() + 1)) return std::nullopt;
  return find_sums(sum->output(), value, kMostMasks);
}

bool splits_heads(const Node& node) {
  return node.is(op::Reshape) && splits_heads_from_batch(*node.input(0), *node.output());
}

// The fewest elementwise steps back to a MatMul of computed operands; more than `limit` if there is none.
int steps_to_product(const Value* value, int limit) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || limit < 0) return kMostScoreSteps + 1;
  if (node->is(op::MatMul)) return node->input(1)->constant() == nullptr ? 0 : kMostScoreSteps + 1;
  if (const auto sum = as_split_sum(value)) return 1 + steps_to_product(sum->split->input(0), limit - 1);
  if (splits_heads(*node)) return 1 + steps_to_product(node->input(0), limit - 1);
  int fewest = kMostScoreSteps + 1;
  if (!node->has(kElementwise) || node->inputs().size() > 3) return fewest;
  for (const Value* input : node->inputs()) fewest = std::min(fewest, 1 + steps_to_product(input, limit - 1));
  return fewest;
}

// The encoders of transformers spell a mask that hides nothing as `position >= 0`.
bool is_true_everywhere(Value* condition) {
  const Node* comparison = before_reshapes_and_expands(condition)->produced_by(op::GreaterOrEqual);
  if (comparison == nullptr || comparison->input(0)->dtype() != DType::kI64) return false;
  const Node* positions = before_reshapes_and_expands(comparison->input(0))->produced_by(op::Range);
  return positions != nullptr && single_element(comparison->input(1)) == 0 &&
         single_element(positions->input(0)).value_or(-1) >= 0 && single_element(positions->input(2)).value_or(0) > 0;
}

// baddbmm with beta 0 adds a tensor that it never filled, times 0.
bool is_zero_everywhere(Value* value) {
  if (const Node* where = value->produced_by(op::Where))
    return is_true_everywhere(where->input(0)) && is_zero_everywhere(where->input(1));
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
    } else if (const auto sum = as_split_sum(value)) {
      read_split_sum(*sum);
    } else if (splits_heads(step)) {
      read_split_of_heads(step);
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

  void read_split_sum(const SplitSum& found) {
    for (const Node* sum : found.sums) patch_.consume(*sum);
    patch_.consume(*found.split);
    read_operand(*found.sums.front(), found.split->input(0));
    make_way_for(*found.sums.front());
    const Value* wide = found.split->output();
    const auto inner = wide->dim(1).constant();
    if (!inner || *inner == 0) throw_decline("the mask is added to {}, whose second size is not fixed", wide->type());
    Expr mask(patch_, found.masks.front());
    for (Value* other : std::span(found.masks).subspan(1)) mask = mask + Expr(patch_, other);
    mask = unsqueeze(mask, iota(0, wide->rank() - mask->rank()));
    Expr outer = mask.size(0);
    if (mask->dim(0) != wide->dim(0)) {
      // The scores will not exist, so their size is read from the queries.
      const Expr queries(patch_, scores_.product->input(0));
      if (!queries->has_rank(wide->rank() - 1) || queries->dim(0) != found.split->input(0)->dim(0))
        throw_decline("the queries {} do not have the batch of the scores", queries->type());
      outer = queries.size(0) / *inner;
    }
    mask = expand(mask, {outer, *inner, Ints(wide->rank() - 2, 1)});
    mask = reshape(mask, {outer * *inner, mask.sizes(2)});
    scores_.bias = scores_.bias != nullptr ? patch_.add(op::Add, {scores_.bias, mask}) : static_cast<Value*>(mask);
  }

  void read_split_of_heads(const Node& split) {
    const Value* merged = split.input(0);
    read_operand(split, split.input(0));
    if (!have_same_shape(scores_.product->output(), merged))
      throw_decline("a mask widens the scores before {}", split.describe());
    const int64_t heads = scores_.split_heads = split.output()->dim(1).value();
    for (Value** mask : {&scores_.bias, &scores_.keep}) {
      if (*mask == nullptr || (*mask)->rank() < 3 || (*mask)->dim(0) == 1) continue;
      if ((*mask)->dim(0) != merged->dim(0)) throw_decline("the mask {} may lack the heads", (*mask)->type());
      const Expr whole(patch_, *mask);
      *mask = reshape(whole, {whole.size(0) / heads, heads, whole.sizes(1)});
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

bool splits_heads_from_batch(const Value& merged, const Value& split) {
  if (!merged.has_rank(3) || !split.has_rank(4) || split.dim(1).constant().value_or(0) < 1) return false;
  return merged.shape() == Shape{split.dim(0) * split.dim(1), split.dim(2), split.dim(3)};
}

bool comes_from_product(Value* value) { return steps_to_product(value, kMostScoreSteps) <= kMostScoreSteps; }

Scores read_scores(Patch& patch, Value* softmax_input) { return ScoreReader(patch).read(softmax_input); }

}  // namespace cleave
