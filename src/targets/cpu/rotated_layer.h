// A float32 Linear or Convolution on its way to a form that multiplies bytes.
//
// A few huge channels would take the whole range of a byte. So the input is centred, and its spread is shared with the
// weights (smoothed), and both operands are rotated by a Hadamard transform, which spreads each channel over a block.
// None of that changes the product. Only the rounding that follows does.
#pragma once

#include "abi/parts.h"
#include "quantise/calibration.h"
#include "quantise/matrix.h"

namespace cleave {

static_assert(kStripColumns == abi::kPanel);
// Row k of one panel of weights, up to the padded K.
using Panel = std::vector<Line>;

// The sizes of a layer's sums.
struct Geometry {
  explicit Geometry(const Tensor& packed);

  int64_t panels;
  int64_t channels;
  int64_t k;
  int64_t padded_k;
  int64_t rotation = 0;
  int64_t period = 0;
};

// The transform would gather a smooth row, such as a patch of sky, into one huge number. With random signs no row is
// smooth.
std::vector<double> with_random_signs(std::vector<double> factors);
// The Hadamard transform of each column's blocks.
void rotate(Panel& panel, const Geometry& geometry);
// A panel of packed weights, after the inverse of what the kernel does to a row.
Panel rotated_panel(const Bytes& packed, int64_t index, const std::vector<double>& smoothing, const Geometry& geometry);

// What takes the place of a layer's float weights.
struct StoredWeights {
  int bits = 32;
  // 0 if they are not rotated.
  int64_t rotation = 0;
  // Whether a convolution rounds its pixels before its patches, so that the one before it can do that.
  bool rounds_pixels = false;
  // By the input's place.
  std::map<size_t, Tensor> constants;
  // By the place of a bias: the product of the centre and the exact weights, which that bias takes on.
  std::map<size_t, std::vector<double>> shifts;
};

// The layer, or a copy of it, with rotated weights.
Value* add_rotated_layer(Builder& builder, const Node& layer, const StoredWeights& weights);

struct RotatedLayer {
  struct Operand {
    bool is_gate;
    Tensor packed;
    Bytes bytes;
  };

  // Holds the layer's weights in memory. Throws Decline if one of them, or a statistic, is not finite.
  RotatedLayer(const Node& layer, const ChannelStatistics& statistics);

  const Tensor& centre() const { return shared.constants.at(abi::int8::kCentre); }
  const Tensor& smoothing() const { return shared.constants.at(abi::int8::kSmoothing); }

  Geometry geometry;
  // Its matrix, and then its gate's.
  std::vector<Operand> operands;
  // All but the matrices.
  StoredWeights shared;
};

}  // namespace cleave
