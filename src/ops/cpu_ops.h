// The `ai.cleave` operators, which our kernel library runs. They are a stored format: see docs/operators.md.
#pragma once

#include "ir/node.h"
#include "ops/cpu_attributes.h"

// clang-format off
#define CLEAVE_CPU_OPERATORS(X) \
  /* cpu_products.cc */ \
  X(Linear) X(LinearInt16) X(Convolution) X(ConvolutionInt16) X(GroupedConvolution) X(DepthwiseConvolution) \
  X(TransposedMatMul) \
  /* cpu_images.cc */ \
  X(GroupNorm) X(Pool) X(NearestUpsample) \
  /* cpu_transformers.cc */ \
  X(PackedAttention) X(PackedRotary) X(LayerNorm)
// clang-format on

namespace cleave {

namespace op {
#define CLEAVE_DECLARE(Name) extern const OpDef Name;
CLEAVE_CPU_OPERATORS(CLEAVE_DECLARE)
#undef CLEAVE_DECLARE
}  // namespace op

// Packed weights come in panels of this many output channels.
inline constexpr int64_t kPanelWidth = 16;

// The inputs of Linear and of the convolutions.
namespace slot {
inline constexpr size_t kInput = 0;
inline constexpr size_t kWeights = 1;
inline constexpr size_t kBias = 2;
inline constexpr size_t kResidual = 3;
// Linear only.
inline constexpr size_t kGateWeights = 4;
inline constexpr size_t kGateBias = 5;
// Convolution only. GroupNorm has the same three after its input.
inline constexpr size_t kNormGain = 4;
inline constexpr size_t kNormBias = 5;
inline constexpr size_t kNormAddend = 6;
// The 16-bit forms only.
inline constexpr size_t kGateScales = 6;
inline constexpr size_t kScales = 7;
inline constexpr size_t kHeadroom = 8;
inline constexpr size_t kGateHeadroom = 9;
}  // namespace slot

}  // namespace cleave
