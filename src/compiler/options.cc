#include "compiler/options.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "compiler/pipeline.h"
#include "compiler/writers.h"
#include "formats/onnx/onnx.h"
#include "runtime/session.h"

namespace cleave {
namespace {

void check_names(const CompileOptions& options) {
  std::vector<std::string> names;
  for (const RuleInfo& rule : rules()) names.push_back(rule.name);
  for (const std::string& name : options.disable) {
    if (std::ranges::count(names, name) == 0) fail_usage("there is no rule \"{}\"{}", name, suggest(name, names));
  }
  constexpr std::array kStages{"read", "edit", "canonicalise", "fuse", "lower"};
  for (const std::string& stage : options.print_after) {
    if (std::ranges::count(kStages, stage) == 0)
      fail_usage("the stages are {}, not \"{}\"", join(kStages, ", "), stage);
  }
}

void check_precision(const CompileOptions& options) {
  if (options.precision == Precision::kFast && options.target != Target::kCpu)
    fail_usage("--precision fast is for the target cpu; others take fp16");
  if (options.precision == Precision::kFp16 && options.target == Target::kCpu)
    fail_usage("--precision fp16 is for other targets, such as cuda and onnx; cpu takes fast");
  if (options.precision == Precision::kFp16 && options.target == Target::kHtp)
    fail_usage("the HTP computes in 16 bits by itself, so the target htp takes no --precision");
  if (options.precision == Precision::kFp32 && !options.keep_fp32.empty())
    fail_usage("--keep-fp32 needs a lower --precision");
}

}  // namespace

void check_compile_options(const CompileOptions& options) {
  check_names(options);
  check_precision(options);
  if (options.opset && (*options.opset < kOldestWritableOpset || *options.opset > onnx_format::kNewestOpset)) {
    fail_usage("the opset must be from {} to {}", kOldestWritableOpset, onnx_format::kNewestOpset);
  }
  if (!options.output.empty() && names_an_ir(options.output) != (options.target == Target::kOpenVino))
    fail_usage("the output must end in .xml for the target openvino, and for no other");
  if (options.opset && options.target == Target::kOpenVino) fail_usage("--opset is for ONNX, not for OpenVINO IR");
  if (!options.expect.empty() && options.data.empty()) fail_usage("--expect needs the inputs too, as --data");
  const bool has_use_for_data = options.verify || (measures_ranges(options) && options.expect.empty());
  if (!has_use_for_data && !options.data.empty()) fail_usage("--data is for verification, which --no-verify turns off");
  if (options.threads < 0) fail_usage("the number of threads is negative");
  if (options.strict && !options.verify) fail_usage("--strict is for verification, which --no-verify turns off");
  // Without ONNX Runtime, every rule that folds a constant would merely decline.
  onnxruntime_version();
}

RewriteOptions rewrite_options(const CompileOptions& options) {
  return {.disabled = {options.disable.begin(), options.disable.end()}, .is_kept = matches_any(options.keep)};
}

bool measures_ranges(const CompileOptions& options) {
  return options.precision == Precision::kFp16 && (options.target == Target::kOnnx || options.target == Target::kCuda);
}

}  // namespace cleave
