// The stages and steps that the targets for ONNX Runtime's GPU providers share.
#pragma once

#include "targets/contrib/contrib.h"
#include "targets/target.h"

namespace cleave::contrib {

// From the next one on, the providers leave common operators such as MaxPool to the CPU.
inline constexpr int kNewestOpset = 21;

// The usual "fuse", and then what must be settled before a precision is chosen: quantised weights go into MatMulNBits,
// and the model comes down to kNewestOpset. There is a warning where it cannot, or where --opset asks for more.
Stage fuse_stage(const StageContext& context, const Limits& limits);

// A decoder's attention becomes GroupQueryAttention, for the calls whose mask is the causal one.
// These steps come before any other lowering of attention, and cleanup_rules should follow them.
Steps grouped_attention_steps(const Limits& limits);

// `--precision int4`. `stages` leave a fused float32 graph. `quantisation` starts with int4_steps, and goes on to the
// target's fp16 and its lowering.
PrecisionDef int4_precision(Stages (*stages)(const StageContext&), Stage (*quantisation)(const StageContext&));
// Linear layers become MatMulNBits of 4 bits, or of 8 where --max-error needs it.
Steps int4_steps(const StageContext& context, const Limits& limits);

}  // namespace cleave::contrib
