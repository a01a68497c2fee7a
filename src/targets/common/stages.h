// The stages and steps from which targets put their pipelines together.
#pragma once

#include "rules/attention/attention.h"
#include "rules/fuse/fuse.h"
#include "targets/target.h"

namespace cleave {

// The precision that every target takes.
PrecisionDef fp32_precision(Stages (*stages)(const StageContext&));
// For a pipeline that has fp16_stage.
PrecisionDef fp16_precision(Stages (*stages)(const StageContext&));

// Folding, canonical form and shape arithmetic. Most steps run them along with their own rules.
Rules cleanup_rules(const StageContext& context);

// "canonicalise": cleans the graph up, trying the target's `first` rules before the others, and chooses the opset.
Stage canonicalise_stage(const StageContext& context, const Rules& first = {});

// What targets do differently while fusing.
struct Fusions {
  Legality legality = Legality::kDecomposable;
  Rules quantisers = quantised_weight_rules();
  // These run even where attention ends up spelled out, since that spelling is shorter than an exporter's.
  Rules attention = attention_rules();
  // What then becomes of attention. By default it is brought into the form that kernels take.
  std::optional<Steps> after_attention;
  // Rules that would get in the way of the fusions, and so come after them.
  Rules late;
};

// "fuse": recognises operators in their spelled-out forms.
Stage fuse_stage(const StageContext& context, const Fusions& fusions = {});

// "fp16": measures each tensor's range on the samples, and converts the nodes that fit. `accumulator` is the
// type in which the device adds up the products of fp16 operands.
Stage fp16_stage(const StageContext& context, DType accumulator = DType::kF32);

// Spells out each node that the opset lacks, and cleans up. It ends the stage "lower" of a target that writes ONNX.
Steps spell_out_steps(const StageContext& context);

// The rules, each of which goes through `wrapper` to be applied.
using RuleWrapper = std::function<Outcome(const Rule::Apply& apply, const Node& root, Patch& patch)>;
Rules wrapped(Rules rules, const RuleWrapper& wrapper);
// The same rules, but matching only at the nodes for which `applies` holds.
Rules only_where(const std::function<bool(const Node&)>& applies, Rules rules);

Steps in_sequence(std::initializer_list<Steps> parts);

}  // namespace cleave
