#include "compiler/pipeline.h"

#include <algorithm>

#include "ir/verifier.h"
#include "passes/size_names.h"

namespace cleave {
namespace {

void run_step(const Step& step, Rewriter& rewriter, const RewriteOptions& options) {
  if (step.is_needed && !step.is_needed()) return;
  if (step.action) return step.action(rewriter.model());
  if (step.legality != Legality::kForced) {
    rewriter.run(step.rules, step.legality);
    return;
  }
  // The rewriter runs every rule of a forced step that it is given.
  Rules optional = step.rules;
  std::erase_if(optional, [&](const Rule& rule) { return options.disabled.contains(rule.name); });
  rewriter.run(concatenate({optional, step.required}), Legality::kForced);
}

void run_stages(const Stages& stages, Model& model, const StageContext& context) {
  const PipelineOptions& options = context.options;
  Rewriter rewriter(model, options.rewrite);
  for (const Stage& stage : stages) {
    for (const Step& step : stage.steps) run_step(step, rewriter, options.rewrite);
    check_invariants(model.graph());
    if (options.after_stage) options.after_stage(stage.name, model);
  }
  for (const auto& [rule, count] : rewriter.fired()) context.result.fired[rule] += count;
  context.result.patch_count += rewriter.patch_count();
}

PipelineResult run_target(Model& model, Executor& executor, const PipelineOptions& options) {
  const PrecisionDef& precision = precision_def(*options.target, options.precision);
  PipelineResult result;
  const StageContext context{executor, options, result};
  run_stages(precision.stages(context), model, context);
  record_precision(model, precision);
  return result;
}

struct Cost {
  // Of cleave or of ONNX Runtime, by name.
  std::map<std::string_view, int64_t> fused_operators;
  int64_t einsums = 0;
  int64_t nodes = 0;
  // Those that do more than compute sizes.
  int64_t data_nodes = 0;
};

Cost cost_of(const Model& model) {
  Cost cost;
  for_each_node(model.graph(), [&](const Node& node) {
    const Value& result = *node.output();
    ++cost.nodes;
    if (!node.op().domain.empty()) ++cost.fused_operators[node.op().name];
    if (node.is(op::Einsum)) ++cost.einsums;
    if (!result.has_shape() || !can_track_contents(result.dtype(), result.shape())) ++cost.data_nodes;
  });
  return cost;
}

// Whether taking sizes with one name as equal is worth the check that it needs. Either answer gives a right model.
bool gains_by_size_names(const Model& model, Executor& executor, const PipelineOptions& options) {
  // The trials would triple the time, and the check is nothing beside a graph of this size.
  constexpr size_t kLargestTrial = 2000;
  if (model.graph().size() > kLargestTrial) return true;
  // A model that is being placed on devices meets their kernels only later, one segment at a time.
  const TargetDef* target = options.rewrite.pinned_device ? &target_for(Device::Kind::kCpu) : options.target;
  const PipelineOptions trial{
      .target = target,
      .opset = options.opset,
      .rewrite = {options.rewrite.disabled, options.rewrite.is_kept, options.rewrite.pinned_device},
      .has_exact_readers = options.has_exact_readers};
  const std::unique_ptr<Model> separate = model.clone();
  const std::unique_ptr<Model> checked = model.clone();
  try {
    separate_sizes(separate->graph());
    run_target(*separate, executor, trial);
    run_target(*checked, executor, trial);
  } catch (const Error&) {
    return true;  // Spelling a node out may take equal sizes. Any other error comes again in the real run.
  }
  if (!add_size_check(checked->graph())) return false;
  const Cost without = cost_of(*separate);
  const Cost with = cost_of(*checked);
  return with.fused_operators != without.fused_operators || with.einsums < without.einsums ||
         with.data_nodes < without.data_nodes || with.nodes < without.nodes;
}

}  // namespace

PipelineResult run_pipeline(Model& model, Executor& executor, const PipelineOptions& options) {
  Graph& graph = model.graph();
  const Values inputs = graph.inputs();
  Types declared;
  for (const Value* input : inputs) declared.push_back(input->type());

  separate_placeholder_sizes(graph);
  separate_sizes_of_optional_inputs(graph);
  const Values broadcast = broadcast_inputs(graph);
  if (shares_size_names(graph) && !gains_by_size_names(model, executor, options)) separate_sizes(graph);
  PipelineResult result = run_target(model, executor, options);
  if (!add_size_check(graph, broadcast))
    fail("the result depends only on sizes that share a name, and cannot check them; fix them with --dim");
  // The written inputs keep their names.
  for (size_t i = 0; i < inputs.size(); ++i) Graph::set_type(*inputs[i], refine(declared[i], inputs[i]->type(), 0));
  return result;
}

void quantise(Model& model, Executor& executor, const PipelineOptions& options, PipelineResult& result) {
  const StageContext context{executor, options, result};
  run_stages({precision_def(*options.target, options.precision).quantisation(context)}, model, context);
  record_max_error(model, options.max_error);
}

void lower_for_file(Model& model, Executor& executor, const PipelineOptions& options, PipelineResult& result) {
  const FileFormat& file_format = *options.target->format;
  if (file_format.lowering == nullptr) return;
  const StageContext context{executor, options, result};
  run_stages({file_format.lowering(context)}, model, context);
}

std::map<std::string, int64_t> kernel_operators(const Model& model) {
  std::map<std::string, int64_t> counts;
  for_each_node(model.graph(), [&](const Node& node) {
    if (node.op().domain == kCleaveDomain) ++counts[std::string(node.op().name)];
  });
  return counts;
}

}  // namespace cleave
