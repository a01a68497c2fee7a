#include "targets/cpu/target.h"

#include "analysis/short_steps.h"
#include "operators/attention/attention.h"
#include "operators/byte_pool/byte_pool.h"
#include "operators/byte_product/byte_product.h"
#include "operators/cached_attention/cached_attention.h"
#include "operators/concat/concat.h"
#include "operators/elementwise/elementwise.h"
#include "operators/gather/gather.h"
#include "operators/grid_sample/grid_sample.h"
#include "operators/group_norm/group_norm.h"
#include "operators/layer_norm/layer_norm.h"
#include "operators/linear_blocked/linear_blocked.h"
#include "operators/matmul/matmul.h"
#include "operators/pad/pad.h"
#include "operators/partial_rotary/partial_rotary.h"
#include "operators/pixel_shuffle/pixel_shuffle.h"
#include "operators/recurrent/recurrent.h"
#include "operators/resampling/resampling.h"
#include "operators/resize/resize.h"
#include "operators/rotary/rotary.h"
#include "operators/rounded_convolution/rounded_convolution.h"
#include "operators/separable/separable.h"
#include "operators/transpose/transpose.h"
#include "operators/unfold_depth/unfold_depth.h"
#include "passes/evaluation.h"
#include "passes/folding.h"
#include "rules/attention/attention.h"
#include "rules/fuse/fuse.h"
#include "rules/quantised/quantised.h"
#include "targets/common/stages.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/families.h"
#include "targets/cpu/quantising.h"
#include "targets/cpu/tied_embeddings.h"
#include "targets/cpu/widening.h"
#include "targets/onnx/target.h"

namespace cleave {
namespace {

constexpr std::string_view kFast = "fast";
constexpr std::string_view kInt8 = "int8";
constexpr std::string_view kInt4 = "int4";

// Its rotations and roundings would be spelled out, which is many times slower than the file itself.
void refuse_quantised_result(const Model& model) {
  if (const std::string precision = recorded_precision(model); precision == kInt8 || precision == kInt4)
    fail("the model was compiled with --precision {} already; compile the model that it came from", precision);
}

// A result of --precision fast that is compiled again gets its float weights back first.
Stage canonicalise(const StageContext& context) {
  const auto was_fast = [](const Node& node) { return recorded_precision(node.graph().model()) == kFast; };
  Stage stage = canonicalise_stage(context, only_where(was_fast, weight_widening_rules()));
  const Step raise{concatenate({cleanup_rules(context), quantised_product_rules()}), Legality::kDecomposable};
  stage.steps = in_sequence({{{.action = refuse_quantised_result}}, stage.steps, widening_steps(context), {raise}});
  return stage;
}

// What follows from constants alone, and is too large to store, stays in standard operators. ONNX Runtime computes
// those once, when it loads the file, but would call ours on every run.
Rules unless_constant(Rules rules) {
  return wrapped(std::move(rules), [](const Rule::Apply& apply, const Node& root, Patch& patch) {
    Outcome outcome = apply(root, patch);
    if (outcome.kind != Outcome::kRewritten || constant_cone(root, may_fold).empty()) return outcome;
    return decline("the runtime computes it once, from constants");
  });
}

Steps tile_steps(const StageContext& context) {
  // Which layers need full precision follows from their readers, and a segment does not have all of those.
  if (context.options.has_exact_readers) return {};
  const auto exempt = std::make_shared<FullPrecision>();
  return {{.action = [exempt](Model& model) { *exempt = find_full_precision_layers(model.graph()); }},
          {tile_rules(exempt), Legality::kDecomposable}};
}

// Maps a canonical, fused graph onto the float32 kernels.
Steps kernel_steps(const StageContext& context) {
  const Rules cleanup = only_where(std::not_fn(follows_shuffle), cleanup_rules(context));
  const Steps mapping{
      {concatenate({cleanup_rules(context), space_to_depth_rules(), hoisting_rules(), partial_rotary_rules()}),
       Legality::kDecomposable},
      {concatenate({cleanup,
                    unless_constant(linear_kernel_rules()),
                    unless_constant(convolution_kernel_rules()),
                    byte_product_rules(),
                    byte_pool_rules(),
                    quantised_kernel_rules(),
                    linear_blocked_rules(),
                    group_norm_kernel_rules(),
                    resampling_kernel_rules(),
                    resize_rules(),
                    pixel_shuffle_rules(),
                    recurrent_kernel_rules(),
                    batch_norm_rules(),
                    layout_rules(),
                    epilogue_rules(),
                    prologue_rules(),
                    attention_kernel_rules(),
                    cached_attention_rules(),
                    rotary_kernel_rules(),
                    unless_constant(layer_norm_kernel_rules())}),
       Legality::kDecomposable},
      // A norm of an image's channels is now one of the last axis. It takes in its gain before it is lowered.
      {norm_rules(), Legality::kDecomposable},
      // Attention has taken the parts that it reads in place.
      {concatenate({split_layer_rules(),
                    unless_constant(concatenate({linear_kernel_rules(), layer_norm_kernel_rules()})),
                    epilogue_rules()}),
       Legality::kDecomposable},
      {modulation_rules(), Legality::kDecomposable},
      // A sum costs least in the epilogue of the product before it, so the norms take only those that are left.
      {residual_norm_rules(), Legality::kDecomposable},
      // Last, when the Transposes that could cancel have done so.
      {unless_constant(concatenate({relative_position_rules(), matmul_kernel_rules(), flattened_image_rules()})),
       Legality::kDecomposable}};
  // The choice of layers for the tiles follows values through the graph, and does not look into programs.
  const Step programs{program_rules(), Legality::kDecomposable};
  return in_sequence(
      {mapping, tile_steps(context), {programs, {unless_constant(gelu_kernel_rules()), Legality::kDecomposable}}});
}

// Generating a token is hundreds of small calls, each of which finds the runtime's own data out of the cache.
Steps decoder_steps() {
  const auto is_decoder = std::make_shared<bool>();
  const auto look = [is_decoder](Model& model) {
    for_each_node(model.graph(), [&](const Node& node) { *is_decoder |= node.is(op::CachedAttention); });
  };
  return {{.action = look}, {.rules = linear_norm_rules(), .legality = Legality::kDecomposable, .is_needed = [=] {
                               return *is_decoder;
                             }}};
}

// A node of the runtime's own would end a Chain, which costs more than a kernel that gains nothing by itself.
Steps small_network_steps() {
  const auto is_small = std::make_shared<bool>();
  return {{.action =
               [is_small](Model& model) {
                 const Chaining chaining = chaining_for(model.graph());
                 *is_small = chaining.repays_team || chaining.has_tiny_steps;
               }},
          {.rules = unless_constant(concatenate({small_region_rules(), small_transpose_rules()})),
           .legality = Legality::kDecomposable,
           .is_needed = [=] { return *is_small; }}};
}

// The fusions that hide a layer or its input, and so wait until each layer has its number format.
Steps last_fusions() {
  return in_sequence(
      {decoder_steps(),
       {{concatenate({fp16_cache_rules(), input_scale_rules(), unfold_depth_rules()}), Legality::kDecomposable},
        {concatenate({separable_rules(), row_move_rules()}), Legality::kDecomposable},
        {concatenate({{use_split_for_slices_rule()}, interleave_rules(), plane_resize_rules()}),
         Legality::kDecomposable},
        {unless_constant(concatenate({elementwise_rules(), transpose_kernel_rules(), gather_kernel_rules(),
                                      concat_kernel_rules(), pad_kernel_rules(), grid_sample_kernel_rules()})),
         Legality::kDecomposable}},
       small_network_steps()});
}

// `formats` give the layers their number formats, and `fusions` come at the very end.
Stages stages_with(const Steps& formats, const Steps& fusions, const StageContext& context) {
  const Fusions with_attention{.attention = concatenate({{put_attention_weights_first_rule()}, attention_rules()})};
  return {canonicalise(context),
          fuse_stage(context, with_attention),
          {"lower", in_sequence({kernel_steps(context), formats, spell_out_steps(context), fusions})}};
}

Stages fp32_stages(const StageContext& context) {
  const Step tie{{share_tied_embedding_rule()}, Legality::kDecomposable};
  return stages_with({tie}, last_fusions(), context);
}

Stages fast_stages(const StageContext& context) {
  // A rounding error in these would now and then give a result of another shape, such as speech of another length.
  const auto decide_sizes = std::make_shared<FullPrecision>();
  const Exemption exemption = [decide_sizes, keeps_fp32 = context.options.keeps_fp32](const Node& node) {
    if (keeps_fp32 && keeps_fp32(node)) return std::string_view("it is kept by --keep-fp32");
    return decide_sizes->contains(&node) ? decide_sizes->at(&node) : std::string_view();
  };
  const Steps narrow{{.action = [=](Model& model) { *decide_sizes = find_size_deciding_nodes(model.graph()); }},
                     {{narrow_tied_embedding_rule(exemption)}, Legality::kDecomposable},
                     {int16_rules(exemption), Legality::kDecomposable}};
  return stages_with(narrow, last_fusions(), context);
}

// A tied table of embeddings waits for the form that its head is given.
Stages stages_before_quantising(const StageContext& context) { return stages_with({}, {}, context); }

template <int kBits>
Stage quantise(const StageContext& context) {
  const Step pass_bytes{rounded_convolution_rules(), Legality::kDecomposable};
  return {"quantise", in_sequence({quantising_steps(context, kBits), last_fusions(), {pass_bytes}})};
}

}  // namespace

const TargetDef& cpu_target() {
  static const TargetDef target{
      .id = Target::kCpu,
      .name = "cpu",
      .summary = "fused for cleave's kernels",
      .precisions = {fp32_precision(fp32_stages),
                     {.id = Precision::kFast,
                      .name = kFast,
                      .summary = "products of 16-bit integers",
                      .stages = fast_stages,
                      .scope = "the float32 products, convolutions and attention that run on cleave's kernels"},
                     {.id = Precision::kInt8,
                      .name = kInt8,
                      .summary = "8-bit weights and activations, within --max-error on --data",
                      .stages = stages_before_quantising,
                      .scope = "the float32 products, convolutions and embeddings that are large enough to gain",
                      .quantisation = quantise<8>,
                      .default_max_error = 0.02,
                      .needs_data = true},
                     {.id = Precision::kInt4,
                      .name = kInt4,
                      .summary = "4-bit weights and 8-bit activations, for language models",
                      .stages = stages_before_quantising,
                      .scope = "the float32 products, convolutions and embeddings that are large enough to gain",
                      .quantisation = quantise<4>,
                      .default_max_error = 0.1}},
      .oldest_opset = 18,
      .device = Device::Kind::kCpu,
      .format = &kOnnxFile,
      .checking = {.has_exact_blocked_products = true}};
  return target;
}

}  // namespace cleave
