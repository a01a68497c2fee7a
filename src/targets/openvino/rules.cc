#include "targets/openvino/rules.h"

#include <algorithm>

#include "formats/openvino/types.h"
#include "ops/attention.h"
#include "ops/foreign.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

struct Family {
  std::string_view rule;
  std::string_view summary;
  Lowerings table;
};

Family family(std::string_view rule, std::string_view summary, void (*fill)(Lowerings&)) {
  Family made{rule, summary};
  fill(made.table);
  return made;
}

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      family("write-ir-math", "openvino: arithmetic, reductions and products are layers", add_math_lowerings),
      family("write-ir-shapes", "openvino: reshaping, joining and indexing are layers", add_shape_lowerings),
      family("write-ir-images", "openvino: convolutions, pools and resampling are layers", add_image_lowerings),
      family("write-ir-norms", "openvino: the other norms and ONNX's rotary embedding are layers",
             add_transformer_lowerings),
      family("write-ir-recurrence", "openvino: LSTM, GRU and RNN are sequence layers", add_recurrent_lowerings),
      family("write-ir-quantisers", "openvino: quantised operators take the forms that its plugins know",
             add_quantiser_lowerings)};
  return all;
}

// Null if the operator has no layer.
Lower lowering_in(const Family& family, const OpDef& op) {
  const Lower* found = op.domain == kCleaveDomain ? nullptr : family.table.find(op.name);
  return found != nullptr ? *found : nullptr;
}

Lower lowering_of(const OpDef& op) {
  for (const Family& family : families()) {
    if (const Lower lower = lowering_in(family, op)) return lower;
  }
  return nullptr;
}

void require_writable_types(const Node& node) {
  for (const Values& values : {node.inputs(), node.outputs()}) {
    for (const Value* value : values) {
      if (value == nullptr) continue;
      if (!value->type().container.empty()) throw_decline("OpenVINO has no sequences or optional values");
      if (!openvino_format::has_element_type(value->dtype()))
        throw_decline("tensors of {} cannot be written as OpenVINO IR", value->dtype());
    }
  }
}

// What a lowering adds around constants needs no layer.
std::optional<Tensor> known_result(const Node& node) {
  const Type& type = node.output()->type();
  const auto shape = type.shape && node.output_count() == 1 ? to_ints(*type.shape) : std::nullopt;
  if (!shape || node.is(op::If) || node.is(op::Loop)) return std::nullopt;
  // Some of the CPU plugin's layers crash when they have nothing to compute.
  if (contains(*shape, 0)) return Tensor(type.dtype, *shape, Bytes());
  if (const auto elements = type.contents ? to_ints(*type.contents) : std::nullopt)
    return Tensor::of_ints(type.dtype, *shape, *elements);
  const Tensor* source = node.has(kReshapes) ? node.input(0)->constant() : nullptr;
  if (source == nullptr || source->count() != product(*shape)) return std::nullopt;
  return source->reshaped(*shape);
}

Outcome fold(const Node& root, Patch& patch) {
  const std::optional<Tensor> result = known_result(root);
  if (!result) return no_match();
  require_writable_types(root);
  return patch.replace(root, patch.constant(*result));
}

Outcome lower_with(Lower lower, const Node& root, Patch& patch) {
  if (lower == nullptr || known_result(root)) return no_match();
  require_writable_types(root);
  Lowering lowering(root, patch);
  const Values results = values_of(lower(lowering));
  for (Value* output : root.outputs()) {
    if (output->uses().empty()) continue;
    const size_t index = output->output_index();
    if (index >= results.size()) throw_decline("OpenVINO cannot give its output {}", index);
    patch.replace(output, results[index]);
    // Inner tensors keep their names.
    if (results[index]->producer() != nullptr && std::ranges::count(root.inputs(), results[index]) == 0)
      results[index]->set_label(output->label());
  }
  return {Outcome::kRewritten};
}

Exprs spelled_out(Lowering& lowering) {
  const Values results = lowering.node.op().decompose(lowering.node, lowering);
  if (results.empty()) throw_decline("this form of it has no plainer spelling");
  return exprs_of(lowering, results);
}

Outcome spell_out(const Node& root, Patch& patch) {
  return lower_with(root.op().decompose != nullptr ? spelled_out : nullptr, root, patch);
}

Outcome write_layer(const Node& root, Patch& patch) { return lower_with(lowering_of(root.op()), root, patch); }

}  // namespace

Rules fused_layer_rules() {
  constexpr RuleKind kLayer = RuleKind::kLowering;
  constexpr RuleKind kSpelling = RuleKind::kDecomposition;
  return {
      {"write-ir-attention",
       "openvino: attention is ScaledDotProductAttention",
       {&op::ScaledAttention},
       write_layer,
       kLayer},
      {"write-ir-rotary",
       "openvino: a rotary embedding is spelled as its plugins fuse it",
       {&op::Rotary},
       write_layer,
       kSpelling},
      {"write-ir-layer-norm", "openvino: LayerNormalization is MVN", {&op::LayerNormalization}, write_layer, kLayer},
      {"write-ir-group-norm",
       "openvino: GroupNormalization is one layer",
       {&op::GroupNormalization},
       write_layer,
       kLayer},
      {"write-ir-rms-norm",
       "openvino: RMSNormalization is spelled as its plugins fuse it",
       {&op::RMSNormalization},
       write_layer,
       kSpelling},
      {"write-ir-activation",
       "openvino: Clip, Gelu, HardSwish, Mish and Swish are one layer each",
       {&op::Clip, &op::Gelu, &op::HardSwish, &op::Mish, &op::Swish},
       write_layer,
       kLayer}};
}

Rules plain_layer_rules() {
  std::vector<const OpDef*> fused;
  for (const Rule& rule : fused_layer_rules()) fused.insert(fused.end(), rule.roots.begin(), rule.roots.end());

  Rules rules{{"fold-for-ir", "openvino: a result that is known, or has no elements, is a constant", {}, fold}};
  for (const Family& family : families()) {
    const auto apply = [&family, fused](const Node& root, Patch& patch) {
      if (std::ranges::count(fused, &root.op()) > 0) return no_match();
      return lower_with(lowering_in(family, root.op()), root, patch);
    };
    rules.push_back({family.rule, family.summary, {}, apply, RuleKind::kLowering});
  }
  // An opaque operator meets only the rules that name it.
  rules.push_back({"write-ir-blocked-product",
                   "openvino: MatMulNBits is a product with compressed weights",
                   {&matmul_nbits()},
                   write_layer,
                   RuleKind::kLowering,
                   /*may_grow_file=*/true});
  rules.push_back({"spell-out-for-ir",
                   "openvino: an operator without a layer is spelled out",
                   {},
                   spell_out,
                   RuleKind::kDecomposition});
  return rules;
}

Rule scan_rule() {
  return {"write-ir-scan", "openvino: Scan is a Loop", {&standard_op("Scan")}, write_layer, RuleKind::kLowering};
}

std::string why_no_layer(const Node& node) {
  try {
    require_writable_types(node);
    Patch discarded(node);
    write_layer(node, discarded);
  } catch (const Decline& reason) {
    return reason.what();
  }
  return "it cannot be written as OpenVINO IR";
}

}  // namespace cleave::openvino
