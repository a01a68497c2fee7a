// Standard operators that rules and passes must recognise, but whose types ONNX's schemas infer well enough.
#include "ops/ops.h"

namespace cleave {

const OpDef op::Attention{
    .name = "Attention",
    .min_inputs = 3,
    .max_inputs = 7,
    .traits = kComputeBound,
    .attributes = {optional(attr::kIsCausal), optional(attr::kQNumHeads), optional(attr::kKvNumHeads),
                   optional(attr::kQkMatmulOutputMode), optional(attr::kScale), optional(attr::kSoftcap),
                   optional(attr::kSoftmaxPrecision), optional(attr::kLeftWindowSize),
                   optional(attr::kRightWindowSize)}};

const OpDef op::RotaryEmbedding{
    .name = "RotaryEmbedding",
    .min_inputs = 3,
    .max_inputs = 4,
    .attributes = {optional(attr::kInterleaved), optional(attr::kNumHeads), optional(attr::kRotaryEmbeddingDim)}};

const OpDef op::Tan{.name = "Tan", .min_inputs = 1, .max_inputs = 1, .traits = kElementwise};

const OpDef op::LRN{
    .name = "LRN",
    .min_inputs = 1,
    .max_inputs = 1,
    .attributes = {required(attr::kSize), optional(attr::kAlpha), optional(attr::kBeta), optional(attr::kBias)}};

const OpDef op::GridSample{
    .name = "GridSample",
    .min_inputs = 2,
    .max_inputs = 2,
    .traits = kNoFp16Form,
    .attributes = {optional(attr::kAlignCorners), optional(attr::kMode), optional(attr::kPaddingMode)}};

const OpDef op::RoiAlign{
    .name = "RoiAlign",
    .min_inputs = 3,
    .max_inputs = 3,
    .traits = kNoFp16Form,
    .attributes = {optional(attr::kCoordinateTransformationMode), optional(attr::kMode), optional(attr::kOutputHeight),
                   optional(attr::kOutputWidth), optional(attr::kSamplingRatio), optional(attr::kSpatialScale)}};

const OpDef op::NonMaxSuppression{.name = "NonMaxSuppression",
                                  .min_inputs = 2,
                                  .max_inputs = 5,
                                  .traits = kDiscontinuous | kNoFp16Form,
                                  .attributes = {optional(attr::kCenterPointBox)}};

const OpDef op::NonZero{
    .name = "NonZero", .min_inputs = 1, .max_inputs = 1, .traits = kDiscontinuous | kBoundedResult | kNoFp16Form};

const OpDef op::Unique{.name = "Unique",
                       .min_inputs = 1,
                       .max_inputs = 1,
                       .traits = kDiscontinuous | kBoundedResult | kNoFp16Form,
                       .attributes = {optional(attr::kAxis), optional(attr::kSorted)}};

const OpDef op::Compress{.name = "Compress",
                         .min_inputs = 2,
                         .max_inputs = 2,
                         .traits = kBoundedResult,
                         .attributes = {optional(attr::kAxis)}};

}  // namespace cleave
