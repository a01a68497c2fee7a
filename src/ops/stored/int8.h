// The bodies of the 8-bit products. They hold whole numbers in floats, which any runtime multiplies without saturating,
// and round where the kernels do, so that both get the same integers.
#pragma once

#include <functional>

#include "abi/parts.h"
#include "ops/expr/expr.h"

namespace cleave {

// The left operand, as one or more runs of K.
struct QuantisedRows {
  // Whole numbers, without a zero point.
  Exprs parts;
  // For each row, or for all.
  Expr scale;
};

// Gives what lies under each tap of a window, of a tensor that has its padding already.
using TapReader = std::function<Exprs(Expr padded)>;

// Quantises rows as the node's attributes say. A row is the last axis of `x`, under each of the taps in turn.
QuantisedRows quantise_rows(const Node& node, Expr x, const TapReader& taps_of = [](Expr all) { return Exprs{all}; });

struct RoundedPixels {
  // Whole numbers from -127 to 127.
  Expr integers;
  // The last axis has size 1. A pixel that is not finite has the scale NaN.
  Expr scales;
};

// Smooths, rotates and rounds along the last axis, whose size is a multiple of the rotation.
RoundedPixels round_pixels(Expr centred, Expr smoothing, int64_t rotation);
// Rounds the pixels of each patch again, to the largest of their scales.
QuantisedRows rescale_patches(const RoundedPixels& padded, const TapReader& taps_of);

// The product of the rows and one of the node's matrices.
Expr multiply_quantised(const Node& node, const QuantisedRows& rows, const abi::Int8Weights& ports);
// The same with whole numbers [K, columns], which have the padding of both. `scales` has one for each column.
Expr multiply_by_matrix(const Node& node, const QuantisedRows& rows, Expr padded, const abi::Port& scales);

// All that an 8-bit convolution does with a channels-last image of floats: it pads, rounds, multiplies and finishes.
Expr convolve_in_bytes(const Node& node, Expr image);

}  // namespace cleave
