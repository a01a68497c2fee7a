#include "cleave/compile.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "compiler/checking.h"
#include "compiler/compilation.h"
#include "compiler/deployment.h"
#include "compiler/diagnosis.h"
#include "compiler/explainer.h"
#include "compiler/files.h"
#include "compiler/fusion_tally.h"
#include "compiler/model_output.h"
#include "compiler/options.h"
#include "compiler/quantised_check.h"
#include "compiler/readers.h"
#include "compiler/report_page.h"
#include "compiler/running.h"
#include "compiler/text_samples.h"
#include "compiler/work_share.h"
#include "compiler/writers.h"
#include "formats/mxnet/mxnet.h"
#include "formats/onnx/data_files.h"
#include "formats/openvino/openvino.h"
#include "runtime/registry.h"
#include "targets/onnx/target.h"
#include "text/text.h"
#include "verify/decoder.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;
using Status = Verification::Status;

std::string output_path(const std::string& model, const CompileOptions& options, const TargetDef& target) {
  if (!options.output.empty()) return options.output;
  return beside_model(model, format(".cleave{}", target.format->ending));
}

std::vector<std::string> fusion_names(const Rules& rules) {
  std::vector<std::string> names;
  for (const Rule& rule : rules) {
    if (rule.kind == RuleKind::kFusion) names.emplace_back(rule.name);
  }
  return names;
}

class Compilation {
 public:
  Compilation(const TargetDef& target, const std::string& path, const CompileOptions& options,
              onnx_format::DataFileLayout data_file)
      : target_(target), path_(path), options_(options), data_file_(std::move(data_file)) {}

  CompileReport run() {
    check_compile_options(options_, target_);
    pipeline_options_ = pipeline_options();
    report_.output = output_path(path_, options_, target_);

    announce("reading");
    source_.emplace(path_, options_.edits, options_.source);
    if (source_->framework() == openvino_format::kFramework)
      fail("{} is OpenVINO IR, which cleave runs and writes but does not compile; give the model that it came from",
           path_);
    if (requires_kernels(source_->model()))
      fail("{} was compiled with --require-kernels, and has no definitions left; give the model that it came from",
           path_);
    if (!options_.save_params.empty() && source_->framework() != "MXNet") {
      fail_usage("--save-params is for MXNet models");
    }
    report_.before = source_->size();
    if (wants_printed("read")) print("read", *read_model(path_, options_.source).model);
    if (wants_printed("edit")) print("edit", source_->model());

    std::vector<std::string> source_files = source_->files();
    source_files.insert(source_files.begin(), path_);
    ModelOutput output(report_.output, source_files);
    const std::unique_ptr<StagedOutput> page = stage_page(options_.report, source_->files(), report_.output);
    const std::unique_ptr<StagedOutput> params = stage_params();
    if (is_lossy()) {
      laboratory_ = {samples_for(*source_, options_.data), folder_of(output.staged_path()), options_.threads,
                     options_.progress, measures_for(source_->model().graph())};
    }
    if (options_.verify && is_lossy()) {
      quantise_and_check(output);
    } else {
      optimise_into(output);
      if (options_.verify) verify(output.staged_path(), options_, CheckedOn::kTarget);
    }
    if (page) write_page(output.staged_path(), page->staged_path());
    announce("finishing");
    remove_bodies_if_required(output.staged_path(), report_);
    const auto library = options_.copy_kernels ? stage_kernel_library(folder_of(report_.output), report_) : nullptr;
    if (library) library->commit();
    output.commit();
    if (params) params->commit();
    if (page) page->commit();
    return std::move(report_);
  }

 private:
  void announce(std::string_view activity, double share = -1) const {
    if (options_.progress) options_.progress(activity, share);
  }

  const PrecisionDef& precision() const { return precision_def(target_, options_.precision); }
  bool is_lossy() const { return precision().quantisation != nullptr; }

  bool wants_printed(std::string_view stage) const { return std::ranges::count(options_.print_after, stage) > 0; }
  void print(std::string_view stage, const Model& model) {
    report_.graphs.emplace_back(stage, print_graph(model.graph()));
  }

  PipelineOptions pipeline_options() {
    std::vector<std::string> exempt = options_.keep_fp32;
    exempt.insert(exempt.end(), options_.keep.begin(), options_.keep.end());
    constexpr double kAimedShare = 0.99;
    const double max_error = options_.max_error.value_or(precision().default_max_error);
    return {.target = &target_,
            .precision = options_.precision,
            .opset = options_.opset,
            .rewrite = rewrite_options(options_),
            .keeps_fp32 = matches_any(exempt),
            .for_each_sample = [this](const RunSample& run) { run_on_samples(run, source_.value(), options_); },
            .laboratory = &laboratory_,
            .max_error = max_error,
            .aimed_error = kAimedShare * max_error};
  }

  // The choice of layers rests on a copy of the model. If the file itself misses the limit narrowly, it is made again
  // with a lower aim. A wide miss is a fault, which wider layers must not hide.
  void quantise_and_check(const ModelOutput& output) {
    constexpr int kAttempts = 3;
    constexpr double kNarrowMiss = 1.2;
    constexpr double kFurtherMargin = 0.95;
    const CompileReport before = report_;
    for (int attempt = 1;; ++attempt, report_ = before) {
      optimise_into(output);
      try {
        check_quantised(*source_, output.staged_path(), target_, laboratory_, first_trial_, report_);
        break;
      } catch (const ErrorAboveLimit& miss) {
        const double excess = miss.error / pipeline_options_.max_error;
        if (attempt == kAttempts || excess > kNarrowMiss) throw;
        pipeline_options_.aimed_error *= kFurtherMargin / excess;
      }
    }
    refuse_if_unproved(report_.verification, *source_, report_.output, options_);
  }

  void optimise_into(const ModelOutput& output) {
    announce("optimising");
    const Rules rules = all_rules(registry_);
    const std::unique_ptr<Model> model = source_->model().clone();
    Explainer explainer(options_.explain, rules, model->graph());
    PipelineOptions options = pipeline_options_;
    Explainer fusions(options_.report.empty() ? std::vector<std::string>{} : fusion_names(rules), rules,
                      model->graph());
    FusionTally tally;
    bool is_quantised = false;
    options.rewrite.observe = [&](const RewriteEvent& event) {
      tally.observe(event);
      is_quantised |= event.patch_number > 0 && event.rule.kind == RuleKind::kQuantisation;
      if (!options_.explain.empty()) explainer.observe(event);
      if (!options_.report.empty()) fusions.observe(event);
    };
    options.after_stage = [&](std::string_view stage, const Model& staged) {
      announce("optimising");
      if (wants_printed(stage)) print(stage, staged);
    };
    PipelineResult result = run_pipeline(*model, registry_, options);
    patch_count_ = result.patch_count;
    if (is_lossy()) {
      if (options_.verify) verify_before_quantising(*model);
      quantise(*model, registry_, options, result);
    }
    warn_about_precision(is_quantised, result.warnings);
    lower_for_file(*model, registry_, options, result);
    report_.quantisation = result.quantisation;
    report_.rewrites = result.fired;
    report_.warnings = source_->warnings();
    report_.warnings.insert(report_.warnings.end(), result.warnings.begin(), result.warnings.end());
    report_.kept_fp32 = result.kept_fp32;
    report_.explanations = explainer.explanations();
    report_.near_misses = fusions.explanations();
    std::erase_if(report_.near_misses,
                  [](const Explanation& entry) { return entry.node.empty() || entry.reason.empty(); });
    report_.fused = kernel_operators(*model);
    if (&target_ == &default_target()) report_.runtime_share = runtime_share(model->graph());
    report_.requires_kernels = options_.require_kernels && !report_.fused.empty();
    if (target_.format == &kOnnxFile)
      record_provenance(*model, {.target = target_.name,
                                 .uses_kernels = !report_.fused.empty(),
                                 .requires_kernels = report_.requires_kernels});

    const std::string& path = output.staged_path();
    const auto progress = [&](double share) { announce("writing", share); };
    if (data_file_.name.empty()) data_file_.name = output.data_file_name();
    write_model(*model, target_, path, path_, options_, progress, data_file_);
    // Read back, so that the report is about the file and not about what we meant to write.
    try {
      report_.after = size_of(target_.format->read_back(path));
    } catch (const Error& error) {
      bug("the written model cannot be read back: {}", error.what());
    }
    report_.fusions = tally.counts();
    if (options_.verify && target_.checking.validate != nullptr) target_.checking.validate(*model);
  }

  void warn_about_precision(bool is_quantised, std::vector<std::string>& warnings) const {
    const PrecisionDef& precision = this->precision();
    if (is_lossy() && laboratory_.samples.count == 1)
      warnings.emplace_back(
          "the error was measured on the one sample that calibrated; give --data a folder of several");
    // With a check, its verdict says so.
    if (is_lossy() && laboratory_.samples.count == 0 && !options_.verify) warnings.emplace_back(kLossUnmeasured);
    if (precision.calibrates && options_.data.empty() && !options_.verify) {
      warnings.push_back(
          format("the ranges for {} were measured on made-up inputs; give real ones with --data", precision.name));
    }
    if (!precision.scope.empty() && !is_quantised)
      warnings.push_back(format("--precision {} narrowed no layer: it applies to {}", precision.name, precision.scope));
  }

  // Null if --save-params was not given.
  std::unique_ptr<StagedOutput> stage_params() const {
    if (options_.save_params.empty()) return nullptr;
    const auto resolved = [](const std::string& file) { return fs::weakly_canonical(fs::absolute(file)); };
    std::vector<std::string> needed = source_->files();
    needed.insert(needed.end(),
                  {report_.output, report_.output + ".data", openvino_format::weights_path(report_.output)});
    if (!options_.report.empty()) needed.push_back(options_.report);
    for (const std::string& file : needed) {
      if (resolved(file) == resolved(options_.save_params))
        fail("saving the parameters would replace {}; choose another name", file);
    }
    auto params = std::make_unique<StagedOutput>(options_.save_params);
    write_text(params->staged_path(), mxnet_format::joined_params(path_, options_.source));
    return params;
  }

  // Where the result cannot be run, all that can be checked is the graph that it was written from.
  Verification check_graph_instead(Checker& checker, const std::string& folder) {
    const std::unique_ptr<Model> model = source_->model().clone();
    run_pipeline(*model, registry_, pipeline_options_);
    Verification verdict = checker.check_as_onnx(*model, folder);
    if (verdict.status == Status::kDiffers) return verdict;
    const std::string rest = verdict.status != Status::kInconclusive
                                 ? "The graph that it was written from gives the source's answers in ONNX Runtime."
                                 : "Besides, " + verdict.reason;
    verdict.status = Status::kInconclusive;
    verdict.reason = format("{}. {}", why_not_run(target_), rest);
    return verdict;
  }

  // Under the loss from quantising, a small fault of another rewrite would not show.
  void verify_before_quantising(const Model& model) {
    announce("writing the float graph to check it");
    const TemporaryFolder scratch(laboratory_.folder);
    const std::string path = scratch.file("floats.onnx");
    write_as_onnx(*model.clone(), path);
    report_.fused = kernel_operators(model);
    CompileOptions in_floats = options_;
    in_floats.precision = Precision::kFp32;
    verify(path, in_floats, CheckedOn::kCpu);
  }

  void verify(const std::string& path, const CompileOptions& options, CheckedOn place) {
    Checker checker(*source_, options, target_, place);
    const bool can_run = place == CheckedOn::kCpu || why_not_run(target_).empty();
    report_.verification =
        can_run ? checker.check(path, !report_.fused.empty()) : check_graph_instead(checker, folder_of(path));
    refuse_if_unproved(report_.verification, *source_, report_.output, options_);
    if (const std::vector<Trial>& trials = checker.reference().trials; !trials.empty())
      first_trial_ = {trials.front().description, trials.front().feed};
    if (report_.verification.status != Status::kDiffers) return;
    const std::string cause =
        diagnose({*source_, options, pipeline_options_, patch_count_, registry_, checker, folder_of(path)});
    throw MismatchError(format("the result differs from the source, so nothing was written\n  {}\n  {}",
                               report_.verification.reason, cause));
  }

  void write_page(const std::string& result, const std::string& page) {
    constexpr double kSecondsEach = 0.1;
    try {
      Source compiled(result);
      const RunOptions run{.data = options_.data, .threads = options_.threads, .progress = options_.progress};
      const BenchReport times = bench_sources({&source_.value(), &compiled}, {.run = run, .seconds = kSecondsEach});
      report_.times_before = times.models.front().operators;
      report_.times_after = times.models.back().operators;
    } catch (const Error& error) {
      report_.warnings.push_back(format("the report has no times: {}", error.what()));
    }
    report_page(path_, report_).write(page);
  }

  const TargetDef& target_;
  const std::string& path_;
  const CompileOptions& options_;
  onnx_format::DataFileLayout data_file_;
  OperatorRegistry registry_;
  PipelineOptions pipeline_options_;
  std::optional<Source> source_;
  Laboratory laboratory_;
  std::optional<Sample> first_trial_;
  int64_t patch_count_ = 0;
  CompileReport report_;
};

}  // namespace

CompileReport compile_for(const TargetDef& target, const std::string& model, const CompileOptions& options,
                          const onnx_format::DataFileLayout& data_file) {
  const auto start = std::chrono::steady_clock::now();
  CompileReport report = Compilation(target, model, options, data_file).run();
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

CompileReport compile(const std::string& model, const CompileOptions& options) {
  if (!options.parts.empty()) fail_usage("--part is for a folder of models");
  const TargetDef& named = target_def(options.target);
  return compile_for(&named == &default_target() ? target_implied_by(options.output) : named, model, options);
}

void copy_model(const std::string& model, const std::string& destination) {
  if (names_an_ir(model) != names_an_ir(destination))
    fail_usage("{} and {} are of different formats", model, destination);
  ModelOutput output(destination);
  if (names_an_ir(model)) {
    copy_contents(model, output.staged_path());
    copy_contents(openvino_format::weights_path(model), openvino_format::weights_path(output.staged_path()));
  } else if (!onnx_format::data_files_of(model).names.empty()) {
    // The model names its data file, so it is written anew.
    const ReadResult read = onnx_format::read_file(model, {.keep_cleave_operators = true});
    onnx_format::write_file(*read.model, output.staged_path(),
                            {.data_file = {output.data_file_name()},
                             .weights = WeightPlace::kBeside,
                             .omits_bodies = requires_kernels(*read.model),
                             .makes_chains = true});
  } else {
    copy_contents(model, output.staged_path());
  }
  output.commit();
}

std::vector<std::string> files_of(const std::string& model, const SourceOptions& options) {
  return Source(model, {}, options).files();
}

std::vector<RuleInfo> rules() {
  OperatorRegistry registry;
  std::vector<RuleInfo> infos;
  for (const Rule& rule : all_rules(registry)) infos.push_back({std::string(rule.name), std::string(rule.summary)});
  return infos;
}

}  // namespace cleave
