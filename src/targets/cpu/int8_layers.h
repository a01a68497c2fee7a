// The 8-bit form of a float32 Linear or Convolution.
#pragma once

#include "targets/cpu/rotated_layer.h"

namespace cleave {

// Empty if the layer has an 8-bit form that can be faster than it.
std::string why_no_int8(const Node& layer);

// What the layer multiplies: its input, after a convolution's normalisation.
Value* add_operand_of(Builder& builder, const Node& layer);

// Its bytes are recipes, which read the float weights again when a model is written. Throws Decline if they overflow.
StoredWeights int8_weights(const RotatedLayer& layer);

// What an 8-bit product needs to know of each column of a matrix.
class ColumnFacts {
 public:
  // For each panel in turn. Throws Decline if a number is not finite.
  void add(const Panel& integers, const Line& panel_scales);
  void store(bool is_gate, StoredWeights& weights) const;

 private:
  std::vector<double> scales_;
  Ints sums_;
};

}  // namespace cleave
