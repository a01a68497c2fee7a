// Slice, Split and Pad: chains of them, and those that undo a Concat or each other.
#include <algorithm>

#include "analysis/pieces.h"
#include "rules/canonical/canonical.h"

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
    if (!last.is_constant()) throw_decline("the bounds on axis {} are not known", first.axis);
    if (step.value() > 0) return {first.axis, start, last + 1, step.value()};
    return {first.axis, start, last == 0 ? -size - 1 : last - 1, step.value()};
  }
  const auto counts_from_front = [](const SlicedAxis& slice) {
    return slice.step == 1 && slice.start.value() >= 0 && slice.start.value() < INT32_MAX && slice.end.value() >= 0;
  };
  if (!counts_from_front(first) || !counts_from_front(second)) throw_decline("the size of axis {} varies", first.axis);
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

// Finds the operand of a Concat that a piece of its result lies in.
class Seams {
 public:
  explicit Seams(const Node& concat) : concat_(concat), axis_(concat.get(attr::kAxis)) {
    for (const Value* operand : concat.inputs()) seams_.push_back(seams_.back() + operand->dim(axis_));
  }

  // Replaces those outputs of a Slice or Split that can be had from one operand.
  Outcome read_through(const Node& reader, Patch& patch) const {
    Outcome outcome = no_match();
    for (const auto& [output, piece] : pieces_made_by(reader, axis_)) {
      const auto part = output->uses().empty() ? std::nullopt : within_one_operand(piece);
      if (!part) continue;
      const Dim size = part->whole->dim(axis_);
      if (!(part->begin == 0 && part->end == size) && !reader.is(op::Slice)) continue;
      if (const auto bound = computed_bound(*part, axis_))
        return decline("the bound {} would have to be computed", *bound);
      outcome = patch.replace(output, add_slice(patch, *part, axis_));
    }
    return outcome;
  }

 private:
  std::optional<Piece> within_one_operand(const Piece& piece) const {
    const auto is_before = [&](Dim seam) { return provably_less_equal(seam, piece.begin); };
    const auto end = std::partition_point(seams_.begin() + 1, seams_.end() - 1, is_before);
    const Dim begin = *(end - 1);
    if (!is_before(begin) || !provably_less_equal(piece.end, *end)) return std::nullopt;
    return Piece{concat_.input(end - 1 - seams_.begin()), piece.begin - begin, piece.end - begin};
  }

  const Node& concat_;
  int64_t axis_;
  std::vector<Dim> seams_{0};
};

// A wide Concat serves all its readers in one patch. If each went through the operands, the time would be quadratic.
bool is_wide(const Node& concat) {
  constexpr size_t kMostOperandsSearched = 64;
  return concat.inputs().size() > kMostOperandsSearched;
}

Outcome read_through_wide_concat(const Node& concat, Patch& patch) {
  if (!is_wide(concat) || !have_shapes(concat.inputs())) return no_match();
  const Seams seams(concat);
  Outcome outcome = no_match();
  for (const auto& [reader, index] : concat.output()->uses()) {
    const bool takes_pieces = index == 0 && (reader->is(op::Slice) || reader->is(op::Split));
    if (!takes_pieces || &reader->graph() != &concat.graph()) continue;
    const Outcome next = seams.read_through(*reader, patch);
    if (outcome.kind != Outcome::kRewritten && next.kind != Outcome::kNoMatch) outcome = next;
  }
  return outcome;
}

// Slice(Concat(a, b)) within a  =>  Slice(a), or a;  Split(Concat(a, b)) at the seam  =>  a, b
Outcome read_through_concat(const Node& root, Patch& patch) {
  if (root.is(op::Concat)) return read_through_wide_concat(root, patch);
  const Node* concat = root.input(0)->produced_by(op::Concat);
  if (concat == nullptr || is_wide(*concat) || !have_shapes(concat->inputs())) return no_match();
  return Seams(*concat).read_through(root, patch);
}

// A Split of which one piece is read  =>  Slice
Outcome use_slice_for_split(const Node& root, Patch& patch) {
  Values read = root.outputs();
  std::erase_if(read, [](const Value* output) { return output->uses().empty(); });
  const int64_t axis = root.get(attr::kAxis);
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
  if (root.get(attr::kMode) != "constant" || inner->get(attr::kMode) != "constant" ||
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
       {&op::Slice, &op::Split, &op::Concat},
       read_through_concat},
      {"use-slice-for-split", "a Split of which one piece is read is a Slice", {&op::Split}, use_slice_for_split},
      {"merge-pads", "two Pads with one constant are one", {&op::Pad}, merge_pads},
      {"cancel-pad-and-slice", "a Slice that takes off what a Pad added", {&op::Slice}, cancel_pad_and_slice},
  };
}

}  // namespace cleave
