// Values that are a run of indices along one axis of another, whether a Slice or a Split made them.
#pragma once

#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

struct Piece {
  Value* whole;
  Dim begin;
  Dim end;

  bool is_followed_by(const Piece& next) const { return whole == next.whole && end == next.begin; }
};

std::optional<Piece> piece_of(const Value* value, int64_t axis);
// The same for each output of a Slice or Split, in one pass.
std::vector<std::pair<Value*, Piece>> pieces_made_by(const Node& node, int64_t axis);

// The first of its bounds that is at no fixed distance from either end of the axis, and so would have to be computed.
std::optional<Dim> computed_bound(const Piece& piece, int64_t axis);

// The whole, or one Slice of it. Throws Decline if it has a computed bound.
Value* add_slice(Builder& builder, const Piece& piece, int64_t axis);

// The one axis that a Slice takes a run of, if it leaves all others as they are.
std::optional<int64_t> only_sliced_axis(const Node& slice);

}  // namespace cleave
