#include "compiler/options.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/strings.h"
#include "compiler/pipeline.h"
#include "compiler/writers.h"
#include "formats/onnx/onnx.h"
#include "runtime/registry.h"
#include "targets/onnx/target.h"
#include "targets/registry.h"

namespace cleave {
namespace {

void check_disabled_rules(const CompileOptions& options, const TargetDef& target, Executor& executor) {
  if (options.disable.empty()) return;
  std::vector<std::string> names;
  for (const Rule& rule : all_rules(executor)) names.emplace_back(rule.name);
  for (const std::string& name : options.disable) {
    if (std::ranges::count(names, name) == 0) fail_usage("there is no rule \"{}\"{}", name, suggest(name, names));
    if (is_required_rule(target, name, executor))
      fail_usage("the rule {} cannot be disabled: the target {} has no other way to write its nodes", name,
                 target.name);
  }
}

void check_printed_stages(const CompileOptions& options, const TargetDef& target, Executor& executor) {
  std::vector<std::string> stages{"read", "edit"};
  std::ranges::copy(stage_names(target, options.precision, executor), std::back_inserter(stages));
  for (const std::string& stage : options.print_after) {
    if (std::ranges::count(stages, stage) == 0) fail_usage("the stages are {}, not \"{}\"", join(stages, ", "), stage);
  }
}

void check_format(const CompileOptions& options, const TargetDef& target) {
  const bool is_onnx = target.format == &kOnnxFile;
  if (options.opset && (*options.opset < kOldestWritableOpset || *options.opset > onnx_format::kNewestOpset))
    fail_usage("the opset must be from {} to {}", kOldestWritableOpset, onnx_format::kNewestOpset);
  const TargetDef& implied = target_implied_by(options.output);
  if (!options.output.empty() && implied.format != target.format) {
    const TargetDef& owner = is_onnx ? implied : target;
    fail_usage("the output must end in {} for the target {}, and for no other", owner.format->ending, owner.name);
  }
  if (options.opset && !is_onnx) fail_usage("--opset is for ONNX, not for {}", target.format->name);
  if (options.weights != WeightPlace::kAutomatic && !is_onnx)
    fail_usage("--weights is for ONNX, not for {}", target.format->name);
  if ((options.copy_kernels || options.require_kernels) && &target != &default_target())
    fail_usage("only the target {} uses the kernel library", default_target().name);
}

void check_quantisation(const CompileOptions& options, const TargetDef& target, const PrecisionDef& precision) {
  if (precision.quantisation == nullptr) {
    if (options.max_error)
      fail_usage("--max-error is not for --precision {}, which has a fixed tolerance", precision.name);
    return;
  }
  if (options.data.empty() && precision.needs_data) {
    fail_usage(
        "--precision {} needs real inputs, since noise cannot show what it loses. Give a folder of them with --data{}",
        precision.name, target.find(Precision::kFast) != nullptr ? ", or use --precision fast, which needs none" : "");
  }
  if (options.data.empty() && options.max_error) fail_usage("--max-error is measured on --data, so it needs that");
  if (options.max_error && (!std::isfinite(*options.max_error) || *options.max_error <= 0))
    fail_usage("--max-error must be a number above 0");
}

}  // namespace

void check_compile_options(const CompileOptions& options, const TargetDef& target) {
  const PrecisionDef& precision = precision_def(target, options.precision);
  OperatorRegistry executor;
  check_disabled_rules(options, target, executor);
  check_printed_stages(options, target, executor);
  check_format(options, target);
  if (options.precision == Precision::kFp32 && !options.keep_fp32.empty())
    fail_usage("--keep-fp32 needs a lower --precision");
  if (!options.expect.empty() && options.data.empty()) fail_usage("--expect needs the inputs too, as --data");
  if (std::error_code missing; !options.expect.empty() && std::filesystem::is_directory(options.data, missing))
    fail_usage("--expect belongs to one sample, so --data cannot be a folder");
  check_quantisation(options, target, precision);
  const bool measures = precision.calibrates || precision.quantisation != nullptr;
  const bool has_use_for_data = options.verify || (measures && options.expect.empty());
  if (!has_use_for_data && !options.data.empty()) fail_usage("--data is for verification, which --no-verify turns off");
  if (options.threads < 0) fail_usage("the number of threads is negative");
  if (options.strict && !options.verify) fail_usage("--strict is for verification, which --no-verify turns off");
  // Without ONNX Runtime, every rule that folds a constant would merely decline.
  onnxruntime_version();
}

RewriteOptions rewrite_options(const CompileOptions& options) {
  return {.disabled = {options.disable.begin(), options.disable.end()}, .is_kept = matches_any(options.keep)};
}

}  // namespace cleave
