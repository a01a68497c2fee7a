#include "compiler/quantised_check.h"

#include <algorithm>
#include <filesystem>

#include "compiler/exactness.h"
#include "compiler/repeatable.h"
#include "compiler/running.h"
#include "compiler/text_samples.h"
#include "compiler/ways.h"
#include "quantise/quality.h"
#include "runtime/libraries.h"
#include "targets/registry.h"
#include "verify/decoder.h"

namespace cleave {
namespace {

using Status = Verification::Status;

class QualityCheck {
 public:
  QualityCheck(Source& source, Source& result, const Laboratory& laboratory)
      : laboratory_(laboratory),
        original_(source, false, laboratory.folder),
        result_(result, true, laboratory.folder),
        reference_(original_.open(
            unoptimised_session(source, {.kernels = source.uses_kernels(), .threads = laboratory.threads}))) {}

  const std::vector<std::string>& output_names() const { return reference_.output_names(); }

  RuntimeSession open_result(const SessionOptions& options) { return result_.open(options); }

  // One result for each group of samples.
  std::vector<OutputErrors> measure(const RuntimeSession& session, const std::vector<std::vector<size_t>>& groups) {
    if (session.output_names() != output_names()) fail("the models have different outputs");
    std::vector<OutputErrors> errors;
    for (const std::vector<size_t>& group : groups) {
      errors.emplace_back();
      for (size_t place = 0; place < group.size(); ++place) {
        laboratory_.announce("comparing the result with the source", place, group.size());
        const Sample sample = laboratory_.samples.read(group[place]);
        errors.back().add(run_sample(reference_, sample), run_sample(session, sample), laboratory_.measures);
      }
    }
    return errors;
  }

 private:
  const Laboratory& laboratory_;
  Repeatable original_;
  Repeatable result_;
  RuntimeSession reference_;
};

// For each output, the worst of the groups.
std::vector<OutputError> worst_of(const std::vector<OutputErrors>& groups, const std::vector<std::string>& names,
                                  const Measures& measures, double max_error) {
  std::vector<OutputError> outputs;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i < measures.size() && measures[i] == Measure::kNone) continue;
    OutputError& output = outputs.emplace_back(OutputError{.name = names[i], .tolerance = max_error});
    for (const OutputErrors& group : groups) {
      if (group.outputs.empty()) continue;
      output.relative_l2 = std::max(output.relative_l2, group.outputs[i].relative_l2());
      output.relative_max = std::max(output.relative_max, group.outputs[i].relative_max());
      output.divergence = std::max(output.divergence, group.outputs[i].divergence());
    }
  }
  return outputs;
}

// Empty if all keep to their tolerance.
std::string excess_in(const std::vector<OutputError>& outputs) {
  for (const OutputError& output : outputs) {
    const double error = std::max(output.relative_l2, output.divergence);
    if (error <= output.tolerance) continue;
    return format("output \"{}\" has a {} of {:.2e}, and {:g} is allowed", output.name,
                  output.divergence > 0 ? "KL divergence" : "relative L2 error", error, output.tolerance);
  }
  return "";
}

std::string refusal(const std::string& reason) {
  return format("the quantised result fails its check, so nothing was written\n  {}", reason);
}

[[noreturn]] void refuse(const std::string& reason) { throw MismatchError(refusal(reason)); }

bool is_qdq(const Source& result) {
  const PrecisionDef* precision = precision_named(result.lower_precision());
  return precision != nullptr && precision->is_qdq;
}

SessionOptions as_quantised(const Source& result, SessionOptions options) {
  if (is_qdq(result) && options.device.is_cpu()) options.optimise = false;
  return options;
}

// The other ways in which the file may come to run.
std::vector<std::pair<std::string, SessionOptions>> other_ways(const Source& source, int threads) {
  // Without the library the runtime expands every weight, and `measure_exactness` has run each body already.
  constexpr uint64_t kMostBytesExpanded = uint64_t{1} << 30;
  std::vector<std::pair<std::string, SessionOptions>> ways;
  if (source.size().file_bytes <= kMostBytesExpanded)
    ways.push_back({"without the kernel library", {.optimise = false, .frugal = true, .threads = threads}});
  const bool has_tiles = kernel_instruction_set().starts_with("amx");
  ways.emplace_back(has_tiles ? "without matrix tiles" : "with matrix tiles",
                    with_tiles({.kernels = true, .threads = threads}, has_tiles ? "never" : "always"));
  return ways;
}

// They are slow, so they get one sample. They round other numbers up and down, so their error is only alike in size.
void check_other_ways(QualityCheck& check, const Source& source, const OutputErrors& usual, double max_error,
                      int threads) {
  constexpr double kSpreadOfOneSample = 4;
  for (const auto& [name, options] : other_ways(source, threads)) {
    const OutputErrors errors = check.measure(check.open_result(options), {{0}}).front();
    for (size_t i = 0; i < errors.outputs.size(); ++i) {
      const double error = errors.outputs[i].relative_to(usual.outputs[i]);
      if (error > kSpreadOfOneSample * max_error)
        refuse(format("{}, output \"{}\" has an error of {:.1e}", name, check.output_names()[i], error));
    }
  }
}

}  // namespace

void check_quantised(Source& source, const std::string& path, const TargetDef& target, const Laboratory& laboratory,
                     const std::optional<Sample>& trial, CompileReport& report) {
  Quantisation& quantisation = report.quantisation;
  Verification& verdict = report.verification;
  for (const OutputError& output : verdict.outputs)
    quantisation.float_error = std::max({quantisation.float_error, output.relative_l2, output.relative_max});

  if (laboratory.progress) laboratory.progress("holding each kernel against its body", -1);
  const ReadResult stored = onnx_format::read_file(path, {.keep_cleave_operators = true});
  const Exactness exactness = trial ? measure_exactness(*stored.model, *trial, laboratory) : Exactness{};
  if (!exactness.fault.empty()) refuse(exactness.fault + "\n  Exempt it with --keep-fp32, and please report this.");
  quantisation.exact_layers = exactness.layers;
  quantisation.exactness_error = exactness.error;

  if (laboratory.samples.count == 0) {
    if (verdict.status != Status::kInconclusive) verdict.reason = kLossUnmeasured;
    verdict.status = Status::kInconclusive;
    return;
  }
  Source result(path);
  QualityCheck check(source, result, laboratory);
  const MeasuredSamples measured(laboratory.samples.count);
  const std::string obstacle = why_not_run(target);
  const bool is_on_device = target.checking.open != nullptr && obstacle.empty();
  const SessionOptions options{.kernels = !is_on_device, .threads = laboratory.threads};
  const std::vector<OutputErrors> groups = check.measure(
      is_on_device ? target.checking.open(path, options) : check.open_result(as_quantised(result, options)),
      {measured.held_out, measured.calibrating});
  verdict.outputs = worst_of(groups, check.output_names(), laboratory.measures, quantisation.max_error);
  quantisation.error = std::max(groups.front().worst(), groups.back().worst());
  if (const std::string excess = excess_in(verdict.outputs); !excess.empty())
    throw ErrorAboveLimit(refusal(excess), quantisation.error);
  if (!is_on_device && !is_qdq(result))
    check_other_ways(check, source, groups.back(), quantisation.max_error, laboratory.threads);
  if (obstacle.empty() || verdict.status == Status::kInconclusive) return;
  verdict.status = Status::kInconclusive;
  verdict.reason = format("{}. On the CPU it keeps to --max-error.", obstacle);
}

Verification compare_quantised(Source& source, Source& result, double max_error, const RunOptions& options) {
  if (options.data.empty()) {
    return {Status::kInconclusive,
            format("{} is quantised, and made-up inputs cannot show what that loses; give real ones with --data",
                   result.path())};
  }
  const Laboratory laboratory{samples_for(source, options.data), std::filesystem::temp_directory_path().string(),
                              options.threads, options.progress, measures_for(source.model().graph())};
  const size_t count = laboratory.samples.count;
  QualityCheck check(source, result, laboratory);
  const std::vector<OutputError> outputs =
      worst_of(check.measure(check.open_result(as_quantised(result, session_for(result, options))),
                             {evenly_spread(count, count)}),
               check.output_names(), laboratory.measures, max_error);
  const std::string excess = excess_in(outputs);
  const Status status = excess.empty() ? Status::kVerified : Status::kDiffers;
  return {status, excess, static_cast<int>(count), outputs, {{"the given data", true, status, excess}}};
}

}  // namespace cleave
