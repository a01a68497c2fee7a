// Pieces that the families' inference functions share.
#pragma once

#include "base/error.h"
#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

// One output, with the first input's element type and shape.
Types infer_like_input(const Node& node);
// One output, with the first input's element type and this shape, or an unknown rank.
Types with_shape(const Node& node, std::optional<Shape> shape);
// The same with fresh unknown sizes.
Types with_input_rank(const Node& node);

// Makes the attribute "axis" count from the front of the first input.
void normalise_axis_attribute(const Node& node, Attributes& attributes);

// An element of a shape tensor, as a size.
Dim as_size(Dim element);
// For sizes that must be equal if the node runs at all: the one that says more, or else the first. Throws Error if they
// differ.
Dim unify(Dim a, Dim b, std::string_view what);

// `contents` if the type is one that tracks them and they fit it.
Type with_contents(Type type, std::vector<Dim> contents);
// The row-major elements of a tensor of shape `from`, repeated to fill shape `to`.
std::vector<Dim> broadcast_contents(const std::vector<Dim>& contents, const Ints& from, const Ints& to);
// The elements at `indices` along `axis`.
std::vector<Dim> gather_contents(const std::vector<Dim>& contents, const Ints& shape, int64_t axis,
                                 const Ints& indices);

}  // namespace cleave
