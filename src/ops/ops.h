// The operator table. Each is defined in the file of its family.
#pragma once

#include "ir/node.h"
#include "ops/attribute_keys.h"

// clang-format off
#define CLEAVE_OPERATORS(X) \
  /* unary.cc */ \
  X(Abs) X(Ceil) X(Cos) X(Elu) X(Erf) X(Exp) X(Floor) X(HardSigmoid) X(Identity) X(IsInf) X(IsNaN) X(LeakyRelu) X(Log) \
  X(Neg) X(Not) X(Reciprocal) X(Relu) X(Round) X(Selu) X(Sigmoid) X(Sign) X(Sin) X(Softplus) X(Softsign) X(Sqrt) X(Tanh) \
  X(Cast) X(CastLike) X(Clip) X(Dropout) \
  /* activations.cc */ \
  X(Gelu) X(HardSwish) X(Mish) X(Swish) \
  /* binary.cc */ \
  X(Add) X(Sub) X(Mul) X(Div) X(Mod) X(Pow) X(PRelu) X(Min) X(Max) X(Sum) X(Mean) X(And) X(Or) X(Xor) \
  X(Equal) X(Less) X(LessOrEqual) X(Greater) X(GreaterOrEqual) X(Where) \
  /* reshaping.cc */ \
  X(Shape) X(Size) X(Reshape) X(Flatten) X(Squeeze) X(Unsqueeze) X(Transpose) X(Expand) X(Tile) X(ConstantOfShape) X(Range) \
  /* indexing.cc */ \
  X(Concat) X(Split) X(Slice) X(Pad) X(Gather) X(GatherElements) X(GatherND) X(ScatterElements) X(ScatterND) X(Trilu) \
  /* reductions.cc */ \
  X(ReduceL1) X(ReduceL2) X(ReduceLogSum) X(ReduceLogSumExp) X(ReduceMax) X(ReduceMean) X(ReduceMin) X(ReduceProd) \
  X(ReduceSum) X(ReduceSumSquare) X(ArgMax) X(ArgMin) X(CumSum) X(TopK) \
  /* products.cc */ \
  X(MatMul) X(Gemm) X(Einsum) \
  /* spatial.cc */ \
  X(Conv) X(ConvTranspose) X(MaxPool) X(AveragePool) X(GlobalAveragePool) X(GlobalMaxPool) X(Resize) \
  X(DepthToSpace) X(SpaceToDepth) \
  /* norms.cc */ \
  X(BatchNormalization) X(InstanceNormalization) X(GroupNormalization) X(LayerNormalization) X(RMSNormalization) \
  X(LpNormalization) X(Softmax) X(LogSoftmax) X(Hardmax) X(FlatSoftmax) \
  /* quantisation.cc */ \
  X(QuantizeLinear) X(DequantizeLinear) X(DynamicQuantizeLinear) \
  /* recurrent.cc */ \
  X(LSTM) X(GRU) X(RNN) \
  /* schema_typed.cc */ \
  X(Attention) X(RotaryEmbedding) X(Tan) X(LRN) X(GridSample) X(RoiAlign) X(NonMaxSuppression) X(NonZero) X(Unique) \
  X(Compress) \
  /* control.cc */ \
  X(If) X(Loop) X(Scan) X(SplitToSequence) X(SequenceAt) X(SequenceConstruct) X(ConcatFromSequence)
// clang-format on

namespace cleave {

namespace op {
#define CLEAVE_DECLARE(Name) extern const OpDef Name;
CLEAVE_OPERATORS(CLEAVE_DECLARE)
#undef CLEAVE_DECLARE
}  // namespace op

// Operators in this domain exist only inside cleave. A target decomposes them, or maps them to its own.
inline constexpr std::string_view kNeutralDomain = "neutral";

// Null if the table has no such operator.
const OpDef* find_op(std::string_view domain, std::string_view name);
// The table's entry, or a plain one for a standard operator that has none: it can be folded and merged, and takes its
// types from ONNX's schemas.
const OpDef& standard_op(std::string_view name);
// An entry that no rule matches, even if the table has one of that name.
const OpDef& opaque_op(std::string_view domain, std::string_view name);

}  // namespace cleave
