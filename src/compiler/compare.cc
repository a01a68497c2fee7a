// `cleave compare`: any two models on the same inputs.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/strings.h"
#include "compiler/checking.h"
#include "compiler/coverage.h"
#include "compiler/quantised_check.h"
#include "compiler/running.h"
#include "compiler/text_samples.h"
#include "compiler/ways.h"
#include "compiler/writers.h"
#include "formats/common/file_kind.h"
#include "partition/manifest.h"
#include "runtime/cuda.h"
#include "runtime/plugins.h"
#include "verify/data.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

void require_same_inputs(const Source& reference, const Source& candidate) {
  const auto required_names = [](const Source& source) {
    std::set<std::string> names;
    for (const Port& port : source.model().graph().input_ports()) {
      if (!port.default_value) names.insert(port.name);
    }
    return names;
  };
  if (required_names(reference) == required_names(candidate)) return;
  fail("the models take different inputs: {} takes {}, and {} takes {}", reference.path(),
       join(required_names(reference), ", "), candidate.path(), join(required_names(candidate), ", "));
}

// Sizes that one model leaves free and the other has fixed.
Sizes sizes_fixed_by(const Graph& fixed, const Graph& free) {
  Sizes sizes;
  for (const Value* input : free.inputs()) {
    for (const Value* twin : fixed.inputs()) {
      if (twin->label() != input->label() || !input->has_shape() || !twin->has_rank(input->rank())) continue;
      for (int64_t axis = 0; axis < input->rank(); ++axis) {
        if (!input->dim(axis).is_symbol() || !twin->dim(axis).is_constant()) continue;
        sizes[name_of_free_axis(input->dim(axis), axis)] = twin->dim(axis).value();
      }
    }
  }
  return sizes;
}

// What a split promised, if the HTP takes part in running it.
std::optional<double> promised_db(const std::string& path, const RunOptions& options) {
  constexpr double kUsualDb = 45;
  if (!is_manifest(path)) return options.device == kHtpDevice ? std::optional(kUsualDb) : std::nullopt;
  const Manifest manifest = read_manifest(path);
  const auto runs_on_htp = [&](const ManifestSegment& segment) {
    const auto substitute = options.substitutes.find(segment.device);
    return (substitute != options.substitutes.end() ? substitute->second : segment.device) == kHtpDevice;
  };
  if (std::ranges::none_of(manifest.segments, runs_on_htp)) return std::nullopt;
  return manifest.target ? manifest.target->min_db : kUsualDb;
}

// Decibels speak of the error's power alone, so its largest element plays no part.
Verification held_to(double db, Verification verdict) {
  for (OutputError& output : verdict.outputs) {
    output.tolerance = std::pow(10, -db / 20);
    if (output.relative_l2 <= output.tolerance || verdict.status == Verification::Status::kDiffers) continue;
    verdict.status = Verification::Status::kDiffers;
    verdict.reason =
        format("\"{}\" has {:.1f} dB, less than {:g}", output.name, -20 * std::log10(output.relative_l2), db);
  }
  return verdict;
}

SessionOptions session_of(const Source& source, const RunOptions& options) {
  SessionOptions session = session_for(source, options);
  session.config[kUseTf32] = "0";
  if (options.data.empty()) session.seconds_per_run = time_limit_for(source.model().graph());
  return session;
}

// `is_measured` is for a tolerance that the user or a manifest has fixed, which makes no allowance for the optimiser.
Candidate candidate_of(Source& model, const SessionOptions& session, bool is_measured) {
  if (!session.device.is_cpu() || is_manifest(model.path())) {
    // Opened here, so that a missing device is an error of its own and no mismatch.
    const auto opened = std::make_shared<RuntimeSession>(model.open(unoptimised_session(model, session)));
    return {.open = [opened](const SessionOptions& /*options*/) { return std::move(*opened); },
            .tries_settings = false};
  }
  const bool is_ir = names_an_ir(model.path());
  if (model.lower_precision() == "fp16" && !is_ir)
    return {.open_as_on_a_gpu = std::bind_front(&Source::open_as_on_a_gpu, &model)};
  return {.open = std::bind_front(&Source::open, &model), .tries_settings = !is_measured && !is_ir};
}

// Two models that both passed through cleave's translation say nothing about it.
void note_shared_translation(Verification& verdict, const Source& first, const Source& second) {
  const auto is_ours = [](const Source& source) {
    return !source.framework().empty() || source.model().metadata.producer.starts_with("cleave");
  };
  const std::string gap =
      unchecked_translation(first).empty() ? unchecked_translation(second) : unchecked_translation(first);
  if (verdict.status != Verification::Status::kVerified || gap.empty() || !is_ours(first) || !is_ours(second)) return;
  verdict.status = Verification::Status::kTranslationUnchecked;
  verdict.reason = gap;
}

void note_refusal(Verification& verdict, const Source& model) {
  if (verdict.status != Verification::Status::kVerified || model.refusal().empty()) return;
  verdict.reason += format("{}ONNX Runtime refuses {} itself, so cleave's own plain reading of it ran: {}",
                           verdict.reason.empty() ? "" : "\n", model.path(), model.refusal());
}

}  // namespace

Verification compare(const std::string& reference, const std::string& candidate, const RunOptions& options,
                     std::optional<double> tolerance) {
  if (tolerance && !(*tolerance >= 0)) fail_usage("the tolerance must be 0 or more");
  Source first(reference, {}, options.source);
  Source second(candidate, {}, options.source);
  require_same_inputs(first, second);
  check_dims(first, options);
  if (const auto promised = recorded_max_error(second.model());
      promised && !tolerance && !recorded_max_error(first.model())) {
    return compare_quantised(first, second, *promised, options);
  }
  const Graph& graph = first.model().graph();
  ReferenceOptions inputs{.synthesise = options.data.empty(),
                          .fixed_sizes = options.dims,
                          .wide_integers = names_an_ir(reference) != names_an_ir(candidate),
                          .progress = options.progress};
  inputs.fixed_sizes.merge(sizes_fixed_by(second.model().graph(), graph));
  inputs.data = samples_for(first, options.data);
  const auto session_beside_kernels = [&](const Source& source) {
    const SessionOptions session = session_of(source, options);
    return first.uses_kernels() || second.uses_kernels() ? with_exact_blocked_products(source, session) : session;
  };
  SessionOptions on_the_cpu = session_beside_kernels(first);
  // A MatMulNBits may round its input to bytes on the CPU, which is no fault of the device that is being checked.
  if (!on_the_cpu.device.is_cpu()) on_the_cpu = with_exact_blocked_products(first, on_the_cpu);
  on_the_cpu.device = {};
  Judge judge = judge_for(first, on_the_cpu, inputs);
  if (judge.reference().trials.empty()) fail("cannot compare: {}", judge.reference().obstacle);
  if (on_the_cpu.kernels || session_of(second, options).kernels) judge.set_rounding_steps(kKernelRoundingSteps);
  if (first.lower_precision() != second.lower_precision())
    judge.set_narrowed(narrowed_outputs(second.lower_precision().empty() ? reference : candidate));
  const std::optional<double> least_db = tolerance ? std::nullopt : promised_db(candidate, options);
  const bool is_measured = tolerance || least_db;
  for (const std::string& output : judge.reference().output_names) {
    if (is_measured) judge.fix_tolerance(output, tolerance.value_or(1));
  }

  if (options.progress) options.progress("running " + candidate, -1);
  const SessionOptions session = session_beside_kernels(second);
  Verification verdict = judge.check(ways_to_run(candidate_of(second, session, is_measured), second, session));
  // With --data, the question is about those inputs alone.
  if (inputs.synthesise) require_coverage(verdict, judge.reference(), first, candidate, on_the_cpu);
  note_shared_translation(verdict, first, second);
  note_refusal(verdict, first);
  note_refusal(verdict, second);
  return least_db ? held_to(*least_db, verdict) : verdict;
}

}  // namespace cleave
