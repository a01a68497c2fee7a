// Slice, Split and Pad: chains of them, and those that undo a Concat or each other.
#include <algorithm>

#include "rules/canonical/canonical.h"
#include "rules/canonical/pieces.h"

namespace cleave {
namespace {

// One slice that takes what `second` takes from the result of `first`, on an axis of this size.
SlicedAxis compose(const SlicedAxis& first, const SlicedAxis& second, Dim size) {
  if (size.is_constant()) {
    const SliceRange outer = resolve(first, size);
    const SliceRange inner = resolve(second, outer.count);
    if (inner.count == 0) return {first.axis, 0, 0, 1};
    const Dim start = outer.first + inner.first * first.step;
    const Dim step = inner.count == 1 ? 1 : Dim(first.step) * second.step;
    const Dim last = start + (inner.count - 1) * step;
    if (!last.is_constant()) fail("the bounds on axis {} are not known", first.axis);
    if (step.value() > 0) return {first.axis, start, last + 1, step.value()};
    return {first.axis, start, last == 0 ? -size - 1 : last - 1, step.value()};
  }
  const auto counts_from_front = [](const SlicedAxis& slice) {
    return slice.step == 1 && slice.start.value() >= 0 && slice.start.value() < INT32_MAX && slice.end.value() >= 0;
  };
  if (!counts_from_front(first) || !counts_from_front(second)) fail("the size of axis {} varies", first.axis);
  const Dim end = second.end.value() >= INT32_MAX ? first.end : min(first.end, first.start + second.end);
  return {first.axis, first.start + second.start, end, 1};
}

std::optional<std::vector<SlicedAxis>> constant_slices(const Node* slice) {
  if (slice == nullptr || !known_ints(slice->input(1)) || !known_ints(slice->input(2))) return std::nullopt;
  return sliced_axes(*slice);
}

// Slice(Slice(x))  =>  Slice(x)
Outcome merge_slices(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->produced_by(op::Slice);
  auto merged = constant_slices(inner);
  const auto later = constant_slices(&root);
  if (!merged || !later) return no_match();
  Value* x = inner->input(0);
  for (const SlicedAxis& second : *later) {
    const auto first = std::ranges::find(*merged, second.axis, &SlicedAxis::axis);
    if (first == merged->end()) {
      merged->push_back(second);
    } else {
      *first = compose(*first, second, x->dim(second.axis));
    }
  }
  Ints starts, ends, axes, steps;
  for (const SlicedAxis& slice : *merged) {
    starts.push_back(slice.start.value());
    ends.push_back(slice.end.value());
    axes.push_back(slice.axis);
    steps.push_back(slice.step);
  }
  Value* strides = all_equal_to(steps, 1) ? nullptr : patch.ints(steps);
  return patch.replace(root,
                       patch.add(op::Slice, {x, patch.ints(starts), patch.ints(ends), patch.ints(axes), strides}));
}

// The part of one of a Concat's operands that a piece of its result is.
std::optional<Piece> within_one_operand(const Node& concat, const Piece& piece, int64_t axis) {
  Dim begin = 0;
  for (Value* operand : concat.inputs()) {
    const Dim end = begin + operand->dim(axis);
    if (provably_less_equal(begin, piece.begin) && provably_less_equal(piece.end, end)) {
      return Piece{operand, piece.begin - begin, piece.end - begin};
    }
    begin = end;
  }
  return std::nullopt;
}

// Slice(Concat(a, b)) within a  =>  Slice(a), or a;  Split(Concat(a, b)) at the seam  =>  a, b
Outcome read_through_concat(const Node& root, Patch& patch) {
  const Node* concat = root.input(0)->produced_by(op::Concat);
  if (concat == nullptr || !have_shapes(concat->inputs())) return no_match();
  const int64_t axis = concat->attributes().integer("axis");
  Outcome outcome = no_match();
  for (Value* output : root.outputs()) {
    const auto piece = output->uses().empty() ? std::nullopt : piece_of(output, axis);
    const auto part = piece ? within_one_operand(*concat, *piece, axis) : std::nullopt;
    if (!part) continue;
    const bool is_whole = part->begin == 0 && part->end == part->whole->dim(axis);
    if (is_whole || root.is(op::Slice)) outcome = patch.replace(output, add_slice(patch, *part, axis));
  }
  return outcome;
}

// A Split of which one piece is read  =>  Slice
Outcome use_slice_for_split(const Node& root, Patch& patch) {
  Values read = root.outputs();
  std::erase_if(read, [](const Value* output) { return output->uses().empty(); });
  const int64_t axis = root.attributes().integer("axis");
  const auto piece = read.size() == 1 ? piece_of(read.front(), axis) : std::nullopt;
  if (!piece) return no_match();
  return patch.replace(read.front(), add_slice(patch, *piece, axis));
}

// The amounts of a Pad that only adds.
std::optional<Ints> added_amounts(const Node* pad) {
  const auto amounts = pad != nullptr ? pad_amounts(*pad) : std::nullopt;
  const auto fixed = amounts ? to_ints(*amounts) : std::nullopt;
  const auto is_small_and_adds = [](int64_t amount) { return amount >= 0 && amount < INT32_MAX; };
  return fixed && std::ranges::all_of(*fixed, is_small_and_adds) ? fixed : std::nullopt;
}

// Pad(Pad(x)), with one value  =>  Pad(x)
Outcome merge_pads(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->produced_by(op::Pad);
  auto amounts = added_amounts(inner);
  const auto more = added_amounts(&root);
  if (!amounts || !more) return no_match();
  const auto adds_zeros = [](const Node& pad) { return pad.input(2) == nullptr || is_filled_with(pad.input(2), 0); };
  if (root.attributes().text("mode") != "constant" || inner->attributes().text("mode") != "constant" ||
      (root.input(2) != inner->input(2) && !(adds_zeros(root) && adds_zeros(*inner)))) {
    return decline("they do not pad with one constant");
  }
  std::ranges::transform(*amounts, *more, amounts->begin(), std::plus<>());
  return patch.replace(root, patch.add(op::Pad, {inner->input(0), patch.ints(*amounts), root.input(2)}));
}

// Slice(Pad(x)) that takes off what was added  =>  x
Outcome cancel_pad_and_slice(const Node& root, Patch& patch) {
  const Node* pad = root.input(0)->produced_by(op::Pad);
  const auto amounts = added_amounts(pad);
  const auto slices = amounts ? sliced_axes(root) : std::nullopt;
  if (!slices || !have_same_shape(pad->input(0), root.output())) return no_match();
  for (const SlicedAxis& slice : *slices) {
    if (slice.step != 1 || resolve(slice, pad->output()->dim(slice.axis)).first != (*amounts)[slice.axis]) {
      return decline("it takes another part of axis {}", slice.axis);
    }
  }
  return patch.replace(root, pad->input(0));
}

}  // namespace

Rules slice_rules() {
  return {
      {"merge-slices", "two Slices in a row are one", {&op::Slice}, merge_slices},
      {"read-through-concat",
       "a piece of a Concat that lies in one operand",
       {&op::Slice, &op::Split},
       read_through_concat},
      {"use-slice-for-split", "a Split of which one piece is read is a Slice", {&op::Split}, use_slice_for_split},
      {"merge-pads", "two Pads with one constant are one", {&op::Pad}, merge_pads},
      {"cancel-pad-and-slice", "a Slice that takes off what a Pad added", {&op::Slice}, cancel_pad_and_slice},
  };
}

}  // namespace cleave
