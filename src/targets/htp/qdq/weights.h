// The integers of a layer's weights and bias, and of a normalisation's gain.
#pragma once

#include "quantise/calibration.h"
#include "quantise/matrix.h"
#include "targets/htp/qdq/encoding.h"

namespace cleave::htp {

struct Weights {
  // Symmetric, in the shape of the floats.
  Tensor integers;
  // They broadcast to that shape: one for the whole tensor, or one for each output channel along `axis`.
  Tensor scales;
  int64_t axis = 0;
};

// Whether `narrow_weights` has a use for this layer's input rows.
bool is_compensated(const Node& layer);
// Some of the rows that such a layer multiplies. For a convolution each is one window, by channel and then by tap.
Value* add_input_rows(Builder& builder, const Node& layer);

// In both, a scale is raised where the bias would otherwise not fit in int32 beside an input with this encoding.
// This has int8, with a scale for each output channel where the HTP computes that rightly. With `rows` it compensates.
Weights narrow_weights(const Node& layer, const Encoding& input, const std::vector<Tensor>& rows,
                       const MatrixProducts& products);
// This has int16 with one scale, since the HTP loses 10 to 20 dB with more. It serves a LayerNormalization too.
Weights wide_weights(const Node& layer, const Encoding& input);

// The node's operands after its first: the weights, and the bias in int32 if it has one. Each is dequantised.
Values add_parameters(Builder& builder, const Node& node, const Encoding& input, const Weights& weights);
// The same for a normalisation, whose gain has 16 bits.
Values add_norm_parameters(Builder& builder, const Node& norm, const Encoding& input);

}  // namespace cleave::htp
