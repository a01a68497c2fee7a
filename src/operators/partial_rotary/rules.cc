// A head that is cut in two, rotated in its first part and joined again is one pass over its projection.
#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "operators/partial_rotary/partial_rotary.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

namespace partial = abi::partial_rotary;

// Exporters need a handful. The limit keeps a long chain from taking quadratic time.
constexpr int kMostMoves = 8;

bool swaps_middle_axes(const Node* node) {
  return node != nullptr && node->is(op::Transpose) && node->get_or(attr::kPerm, {}) == Ints{0, 2, 1, 3};
}

// A run of the last axis of a tensor of rank 4. Earlier rules merge Slices and move Transposes past them, so two values
// are compared by what they take from the furthest tensor.
struct HeadColumns {
  bool operator==(const HeadColumns&) const = default;
  HeadColumns part(int64_t from, int64_t count) const { return {whole, begin + from, count, is_transposed}; }

  Value* whole;
  int64_t begin;
  int64_t size;
  bool is_transposed;
};

// The columns that the value holds, or with `is_transposed` those that its Transpose would. The size is 0 if unknown.
HeadColumns head_columns_of(Value* value, bool is_transposed = false) {
  HeadColumns columns{value, 0, value->has_rank(4) ? value->dim(3).constant().value_or(0) : 0, is_transposed};
  for (int moves = 0; moves < kMostMoves && columns.size > 0; ++moves) {
    if (const Node* producer = columns.whole->producer(); swaps_middle_axes(producer)) {
      columns = {producer->input(0), columns.begin, columns.size, !columns.is_transposed};
      continue;
    }
    const std::optional<Piece> piece = piece_of(columns.whole, 3);
    if (!piece || !piece->begin.is_constant() || !piece->whole->has_rank(4)) break;
    columns = {piece->whole, columns.begin + piece->begin.value(), columns.size, columns.is_transposed};
  }
  return columns;
}

// The tables broadcast against x.
struct HeadRotation {
  Value* x;
  Value* cos;
  Value* sin;
  bool is_interleaved = false;
};

// Whether `turned` is Concat(-(second half of x), first half of x).
bool swaps_halves_of(Value* turned, Value* x) {
  const bool is_transposed = swaps_middle_axes(turned->producer());
  m::Any first, second;
  m::Op joined{op::Concat};
  if (!Patch::match_shared(is_transposed ? turned->producer()->input(0) : turned, joined(m::Neg(second), first)))
    return false;
  const HeadColumns all = head_columns_of(x);
  const int64_t half = all.size / 2;
  return joined->inputs().size() == 2 && joined->get(attr::kAxis) == 3 && half > 0 && all.size % 2 == 0 &&
         head_columns_of(first, is_transposed) == all.part(0, half) &&
         head_columns_of(second, is_transposed) == all.part(half, half);
}

// x * cos + turned * sin, with the terms and the factors in any order.
std::optional<HeadRotation> as_spelled_rotation(const Node& sum) {
  for (const size_t side : {0, 1}) {
    const Node* straight = sum.input(side)->produced_by(op::Mul);
    const Node* crossed = sum.input(1 - side)->produced_by(op::Mul);
    if (straight == nullptr || crossed == nullptr) return std::nullopt;
    for (const size_t x : {0, 1}) {
      for (const size_t turned : {0, 1}) {
        if (swaps_halves_of(crossed->input(turned), straight->input(x)))
          return HeadRotation{straight->input(x), straight->input(1 - x), crossed->input(1 - turned)};
      }
    }
  }
  return std::nullopt;
}

// A Rotary of heads that come before the tokens, or one between Reshapes that join and part the heads of each token.
std::optional<HeadRotation> as_fused_rotation(Patch& patch, Value* result) {
  const Node* parting = result->produced_by(op::Reshape);
  const Node* rotary = (parting != nullptr ? parting->input(0) : result)->produced_by(op::Rotary);
  if (rotary == nullptr || !have_same_shape(rotary->input(0), rotary->output())) return std::nullopt;
  Value* x = rotary->input(0);
  if (parting != nullptr) {
    const Node* joining = x->produced_by(op::Reshape);
    if (joining == nullptr || !x->has_rank(3) || !have_same_shape(joining->input(0), result)) return std::nullopt;
    const Shape& shape = result->shape();
    if (shape[2] != rotary->get(attr::kHeads) || x->shape() != Shape{shape[0], shape[1], shape[2] * shape[3]})
      return std::nullopt;
    x = joining->input(0);
  }
  const Ints heads_axis{parting != nullptr ? 2 : 1};
  return HeadRotation{x, unsqueeze({patch, rotary->input(1)}, heads_axis),
                      unsqueeze({patch, rotary->input(2)}, heads_axis)};
}

std::optional<HeadRotation> as_rotation(Patch& patch, Value* result) {
  if (const Node* node = result->produced_by(op::InterleavedRotary))
    return HeadRotation{node->input(0), node->input(1), node->input(2), /*is_interleaved=*/true};
  if (const Node* sum = result->produced_by(op::Add)) return as_spelled_rotation(*sum);
  return as_fused_rotation(patch, result);
}

// Concat(rotated(x[..., :n]), x[..., n:])  =>  ai.cleave.PartialRotary(x, cos, sin)
Outcome lower_partial_rotary(const Node& root, Patch& patch) {
  if (root.inputs().size() != 2 || !root.input(0)->has_rank(4) || root.get(attr::kAxis) != 3) return no_match();
  const std::optional<HeadRotation> rotation = as_rotation(patch, root.input(0));
  if (!rotation) return no_match();
  if (root.output()->dtype() != DType::kF32) return decline("it computes in {}, not f32", root.output()->dtype());
  const HeadColumns first = head_columns_of(rotation->x);
  const HeadColumns rest = head_columns_of(root.input(1));
  if (first.size == 0 || rest.size == 0 || rest != first.part(first.size, rest.size))
    return decline("the second part is not the rest of the rotated head");
  patch.consume(*root.input(0)->producer());
  Values inputs{first.whole};
  for (Value* table : {rotation->cos, rotation->sin}) {
    if (!does_not_widen(table, rotation->x) || table->rank() == 0 || table->dim(-1) != first.size)
      return decline("{} is no table for {}", table->type(), rotation->x->type());
    inputs.push_back(unsqueeze({patch, table}, iota(0, 4 - table->rank())));
  }
  const Attributes attributes{{abi::kHeadSize, first.size + rest.size},
                              {partial::kOffset, first.begin},
                              {partial::kInterleaved, rotation->is_interleaved},
                              {partial::kTransposes, first.is_transposed}};
  return patch.replace(root, patch.add(op::PartialRotary, inputs, attributes));
}

}  // namespace

Rules partial_rotary_rules() {
  return {lower_interleaved_rotary_rule(),
          {"lower-partial-rotary",
           "a rotary embedding of a part of each head is one pass",
           {&op::Concat},
           lower_partial_rotary,
           RuleKind::kLowering}};
}

}  // namespace cleave
