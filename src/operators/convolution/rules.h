// Builds a convolution from the operators on channels-last images, for the rules that lower one.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

struct ConvolutionSpec {
  // Channels-last, with one to three spatial axes.
  Value* image = nullptr;
  // As a Conv has them.
  Tensor filters;
  Value* bias = nullptr;
  int64_t groups = 1;
  // With all four of its attributes.
  Attributes window;
  // Empty, or what is known of the result.
  Types declared;
};

Value* add_convolution(Builder& builder, ConvolutionSpec spec);

}  // namespace cleave
