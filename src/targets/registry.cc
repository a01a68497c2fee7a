#include "targets/registry.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/strings.h"
#include "cleave/targets.h"
#include "targets/cpu/target.h"
#include "targets/cuda/target.h"
#include "targets/htp/target.h"
#include "targets/onnx/target.h"
#include "targets/openvino/target.h"
#include "targets/webgpu/target.h"

namespace cleave {

std::span<const TargetDef* const> all_targets() {
  static const std::array registered{&cpu_target(),    &onnx_target(), &cuda_target(),
                                     &webgpu_target(), &htp_target(),  &openvino_target()};
  return registered;
}

namespace {

// Stages that are only looked at, with the context that they refer to.
struct Listing {
  Listing(const TargetDef& target, const PrecisionDef& precision, Executor& executor)
      : options{.target = &target, .precision = precision.id},
        context{executor, options, result},
        stages(precision.stages(context)) {
    if (precision.quantisation != nullptr) stages.push_back(precision.quantisation(context));
    if (target.format->lowering != nullptr) stages.push_back(target.format->lowering(context));
  }

  PipelineOptions options;
  PipelineResult result;
  StageContext context;
  Stages stages;
};

void for_each_step(const TargetDef& target, Executor& executor, const std::function<void(const Step&)>& visit) {
  for (const PrecisionDef& precision : target.precisions) {
    const Listing listing(target, precision, executor);
    for (const Stage& stage : listing.stages) std::ranges::for_each(stage.steps, visit);
  }
}

}  // namespace

const TargetDef& default_target() { return *all_targets().front(); }

const TargetDef& target_def(Target target) {
  for (const TargetDef* candidate : all_targets()) {
    if (candidate->id == target) return *candidate;
  }
  fail_usage("there is no target number {}", static_cast<int>(target));
}

const TargetDef& target_for(Device::Kind device) {
  for (const TargetDef* candidate : all_targets()) {
    if (candidate->device == device) return *candidate;
  }
  return onnx_target();
}

const PrecisionDef& precision_def(const TargetDef& target, Precision precision) {
  if (const PrecisionDef* found = target.find(precision)) return *found;
  std::string_view name = "this one";
  std::vector<std::string_view> takers;
  for (const TargetDef* other : all_targets()) {
    const PrecisionDef* found = other->find(precision);
    if (found == nullptr) continue;
    name = found->name;
    takers.push_back(other->name);
  }
  fail_usage("the target {} takes --precision {}; {} is for {}", target.name,
             join(target.precisions, " or ", std::mem_fn(&PrecisionDef::name)), name,
             takers.empty() ? "no target" : join(takers, ", "));
}

const PrecisionDef* precision_named(std::string_view name) {
  for (const TargetDef* target : all_targets()) {
    const auto found = std::ranges::find(target->precisions, name, &PrecisionDef::name);
    if (found != target->precisions.end()) return &*found;
  }
  return nullptr;
}

std::vector<std::string> stage_names(const TargetDef& target, Precision precision, Executor& executor) {
  const Listing listing(target, precision_def(target, precision), executor);
  std::vector<std::string> names;
  for (const Stage& stage : listing.stages) names.emplace_back(stage.name);
  return names;
}

Rules all_rules(Executor& executor) {
  Rules all;
  std::set<std::string_view> seen;
  for (const TargetDef* target : all_targets()) {
    for_each_step(*target, executor, [&](const Step& step) {
      for (const Rules* rules : {&step.rules, &step.required})
        std::ranges::copy_if(*rules, std::back_inserter(all),
                             [&](const Rule& rule) { return seen.insert(rule.name).second; });
    });
  }
  return all;
}

bool is_required_rule(const TargetDef& target, std::string_view rule, Executor& executor) {
  bool is_required = false;
  for_each_step(target, executor,
                [&](const Step& step) { is_required |= std::ranges::count(step.required, rule, &Rule::name) > 0; });
  return is_required;
}

std::vector<TargetInfo> targets() {
  std::vector<TargetInfo> infos;
  for (const TargetDef* target : all_targets()) {
    TargetInfo info{target->id, std::string(target->name), std::string(target->summary)};
    for (const PrecisionDef& precision : target->precisions)
      info.precisions.push_back({precision.id, std::string(precision.name), std::string(precision.summary)});
    infos.push_back(std::move(info));
  }
  return infos;
}

}  // namespace cleave
