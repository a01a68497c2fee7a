// Rotary embeddings become ONNX Runtime's RotaryEmbedding, which needs no recent opset.
#include "rules/attention/rotary.h"

#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "targets/contrib/contrib.h"

namespace cleave::contrib {
namespace {

// The operator looks its angles up: `cos` and `sin` have a row for each position.
struct Tables {
  Value* positions;
  Value* cos;
  Value* sin;
};

// From tables of [batch or 1, tokens, pairs].
Tables add_position_tables(Expr cos, Expr sin) {
  const int64_t pairs = cos->dim(2).constant().value_or(0);
  if (pairs == 0 || !have_same_shape(cos, sin)) throw_decline("the tables are not of one shape, with a fixed width");
  // A single position is that of the first token, for the whole batch.
  Value* positions = cos.builder().ints({0});
  if (cos->dim(0) != 1) positions = reshape(arange(cos.builder(), cos.size(0) * cos.size(1)), {cos.sizes(0, 2)});
  return {positions, reshape(cos, {-1, pairs}), reshape(sin, {-1, pairs})};
}

Outcome replace_by_rotary_embedding(const Limits& limits, const Node& root, Patch& patch, const Tables& tables,
                                    const Attributes& attributes) {
  const Values inputs{root.input(0), tables.positions, tables.cos, tables.sin};
  const Node& rotary = add_contrib(patch, "RotaryEmbedding", inputs, attributes, {root.output()->type()});
  return patch.replace(root, within(limits, rotary).output());
}

// Rotary(x, [c c], [s s])  =>  RotaryEmbedding(x, positions, c, s)
Outcome use_rotary_embedding(const Limits& limits, const Node& root, Patch& patch) {
  const Value* x = root.input(0);
  if (!have_same_shape(x, root.output())) return decline("the tables may widen {}", x->type());
  Exprs halves;
  for (Value* table : {root.input(1), root.input(2)}) {
    if (!has_equal_halves(table)) return decline("the halves of a table may differ");
    if (table->dim(1) != token_count_of(*x) || (table->dim(0) != 1 && table->dim(0) != x->dim(0)))
      return decline("the table {} may have no row for each token", table->type());
    halves.push_back(slice({patch, table}, 2, 0, table->dim(2).value() / 2));
  }
  return replace_by_rotary_embedding(limits, root, patch, add_position_tables(halves[0], halves[1]),
                                     {{attr::kNumHeads, root.get(attr::kHeads)}});
}

// The standard RotaryEmbedding(x, cos, sin, positions)  =>  ONNX Runtime's, whose attributes are the same
Outcome read_standard_rotary(const Limits& limits, const Node& root, Patch& patch) {
  const Value* x = root.input(0);
  const Value* rows = root.input(root.input(3) != nullptr ? 3 : 1);
  if (rows->dim(0) != x->dim(0) || rows->dim(1) != token_count_of(*x))
    return decline("{} may have no row for each token", rows->type());
  const Tables tables = root.input(3) != nullptr ? Tables{root.input(3), root.input(1), root.input(2)}
                                                 : add_position_tables({patch, root.input(1)}, {patch, root.input(2)});
  Attributes attributes = root.attributes();
  if (x->rank() == 4 && !x->dim(1).is_constant()) return decline("the number of heads is not fixed");
  if (x->rank() == 4) attributes.set({attr::kNumHeads, x->dim(1).value()});
  return replace_by_rotary_embedding(limits, root, patch, tables, attributes);
}

}  // namespace

Rules rotary_rules(const Limits& limits) {
  return {{"use-rotary-embedding",
           "for a GPU, a rotary embedding is one kernel",
           {&op::Rotary},
           with_limits(use_rotary_embedding, limits),
           RuleKind::kLowering}};
}

Rule standard_rotary_rule(const Limits& limits) {
  return {"read-standard-rotary",
          "for a GPU, the RotaryEmbedding of opset 23 becomes ONNX Runtime's own",
          {&op::RotaryEmbedding},
          with_limits(read_standard_rotary, limits),
          RuleKind::kLowering};
}

}  // namespace cleave::contrib
