#include "analysis/pieces.h"

#include <algorithm>

#include "base/error.h"

namespace cleave {

std::optional<int64_t> only_sliced_axis(const Node& slice) {
  std::optional<int64_t> found;
  for (const SlicedAxis& part : sliced_axes(slice).value_or(std::vector<SlicedAxis>{})) {
    if (part.step != 1) return std::nullopt;
    if (slice.output()->dim(part.axis) == slice.input(0)->dim(part.axis)) continue;
    if (found) return std::nullopt;
    found = part.axis;
  }
  return found;
}

std::optional<Piece> piece_of(const Value* value, int64_t axis) {
  const Node* node = value->producer();
  if (node == nullptr || !value->has_shape()) return std::nullopt;
  if (node->is(op::Split) && node->get(attr::kAxis) == axis) {
    Dim begin = 0;
    for (size_t i = 0; i < value->output_index(); ++i) begin = begin + node->output(i)->dim(axis);
    // Without sizes of its own, a Split runs only if its pieces make up the whole.
    const bool is_last = value->output_index() + 1 == node->output_count();
    return Piece{node->input(0), begin, is_last ? node->input(0)->dim(axis) : begin + value->dim(axis)};
  }
  if (!node->is(op::Slice) || only_sliced_axis(*node) != axis) return std::nullopt;
  const std::vector<SlicedAxis> parts = sliced_axes(*node).value();
  const SliceRange range = resolve(*std::ranges::find(parts, axis, &SlicedAxis::axis), node->input(0)->dim(axis));
  return Piece{node->input(0), range.first, range.first + range.count};
}

std::vector<std::pair<Value*, Piece>> pieces_made_by(const Node& node, int64_t axis) {
  std::vector<std::pair<Value*, Piece>> pieces;
  for (Value* output : node.outputs()) {
    auto piece = pieces.empty() ? piece_of(output, axis) : pieces.back().second;
    if (!piece) break;
    if (!pieces.empty()) {
      const bool is_last = pieces.size() + 1 == node.output_count();
      piece->begin = piece->end;
      piece->end = is_last ? piece->whole->dim(axis) : piece->begin + output->dim(axis);
    }
    pieces.emplace_back(output, *piece);
  }
  return pieces;
}

std::optional<Dim> computed_bound(const Piece& piece, int64_t axis) {
  for (const Dim index : {piece.begin, piece.end}) {
    const auto from_end = (index - piece.whole->dim(axis)).constant();
    if (!index.is_constant() && (!from_end || *from_end > 0)) return index;
  }
  return std::nullopt;
}

Value* add_slice(Builder& builder, const Piece& piece, int64_t axis) {
  const Dim size = piece.whole->dim(axis);
  if (piece.begin == 0 && piece.end == size) return piece.whole;
  if (const auto index = computed_bound(piece, axis)) throw_decline("the bound {} would have to be computed", *index);
  const auto bound = [&](Dim index) {
    if (index.is_constant()) return builder.ints({index.value()});
    return builder.ints({index == size ? INT64_MAX : (index - size).value()});
  };
  return builder.add(op::Slice, {piece.whole, bound(piece.begin), bound(piece.end), builder.ints({axis})});
}

}  // namespace cleave
