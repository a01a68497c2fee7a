// Reads the scales and zero points of quantised operands. Each function throws Decline for a form that it cannot hold.
#pragma once

#include "ir/node.h"

namespace cleave {

// The 256 numbers (byte - zero_point) * scale. Those of int8 are described as the same numbers of uint8.
struct Grid {
  bool operator==(const Grid&) const = default;

  float scale;
  int64_t zero_point;
};

// Of a QuantizeLinear or a DequantizeLinear with one scale for the whole tensor.
Grid grid_of(const Node& node);

// The attributes of a quantised product that rounds its data to the grid.
Attributes static_quantiser(const Grid& grid);

// A scale for each of `channels`, from a constant that has as many, or one for all.
Tensor scales_by_channel(const Value& scales, int64_t channels);

// The same for the zero points of some weights, which are 0 if `zero_points` is null.
Tensor zero_points_by_channel(const Value& weights, const Value* zero_points, int64_t channels);

// The weights less their zero points, as int8. `zero_points` may be null, and has one entry or runs along `axis`.
Tensor signed_weights(const Value& weights, const Value* zero_points, int64_t axis);

// The float32 numbers that a DequantizeLinear of a constant vector or scalar gives.
Tensor dequantised_vector(const Node& node);

}  // namespace cleave
