// Questions about values and nodes, shared by inference and the rules. Each accepts a null value.
#pragma once

#include <optional>

#include "ir/node.h"

namespace cleave {

// The elements of an integer tensor, if all are known.
std::optional<Ints> known_ints(const Value* value);
// The elements as Dims, with fresh unknowns where they are not known. Empty if not even their number is known.
std::optional<std::vector<Dim>> elements_or_unknowns(const Value* value);
// The element of a numeric constant that has exactly one.
std::optional<double> single_element(const Value* value);
// Whether it is a numeric constant with `element` everywhere. The signs of zeros are not told apart.
bool is_filled_with(const Value* value, double element);
bool have_shapes(const Values& values);
// Proved, so false if either is unknown.
bool have_same_shape(const Value* a, const Value* b);

// Throws Error if they can never broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);
// Proved: `from` broadcasts to `to` and leaves it as it is.
bool broadcasts_into(const Shape& from, const Shape& to);

// Normalised and sorted. Throws Error if one is out of range.
Ints normalise_axes(Ints axes, int64_t rank);
// For a kReduces node: the axes that it reduces, normalised and sorted, if they are known.
std::optional<Ints> reduced_axes(const Node& node);

struct SlicedAxis {
  int64_t axis;
  Dim start;  // As the node has them: possibly negative, possibly out of range.
  Dim end;
  int64_t step;
};
// For a Slice whose axes and steps are known.
std::optional<std::vector<SlicedAxis>> sliced_axes(const Node& slice);

// The indices first, first + step, ... that a SlicedAxis takes from an axis of a given size.
struct SliceRange {
  Dim first;
  Dim count;
};
SliceRange resolve(const SlicedAxis& slice, Dim size);

// For a Pad: all the beginnings and then all the ends, one for each axis of the input, if they are known.
std::optional<std::vector<Dim>> pad_amounts(const Node& pad);

// Whether it, or anything in its subgraphs, is opaque or may give another result on each run.
bool is_unpredictable(const Node& node);
bool is_random(const Node& node);

}  // namespace cleave
