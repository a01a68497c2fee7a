// The families of lowerings, each defined in the file of its name, and what one family borrows from another.
#pragma once

#include "aten/call.h"
#include "ops/queries.h"

// clang-format off
#define CLEAVE_ATEN_FAMILIES(X) \
  X(activations) X(arithmetic) X(attention) X(complex) X(convolutions) X(creation) X(embeddings) X(functions) \
  X(indexing) X(interpolation) X(joining) X(losses) X(norms) X(numbers) X(pooling) X(products) X(recurrent) \
  X(reductions) X(scattering) X(sorting) X(spectra) X(views) X(vision)
// clang-format on

namespace cleave::aten {

#define CLEAVE_DECLARE(family) Lowerings family##_lowerings();
CLEAVE_ATEN_FAMILIES(CLEAVE_DECLARE)
#undef CLEAVE_DECLARE

Expr linear(Expr x, Expr weight, Expr bias);
Expr vector_norm(Expr x, double order, const Ints& axes, bool keep);
Expr diagonal(Expr x, int64_t offset, int64_t first_axis, int64_t second_axis);
Expr log_sigmoid(Expr x);
// `x` with the elements replaced that `view_of` selects from it.
Expr write_through(Expr x, const std::function<Expr(Expr)>& view_of, Expr elements);

// The indices of x[i, :, mask], resolved: integer tensors of one shape, and the axes that they index.
struct AdvancedIndex {
  Exprs indices;
  Ints axes;

  AdvancedIndex(Expr x, const Exprs& entries);
  // The indexed axes, and then the others.
  Ints axis_order(int64_t rank) const;
  // From [indices' shape..., other axes...] to the order that NumPy gives the result.
  Ints result_order(int64_t rank) const;
};

}  // namespace cleave::aten
