#include "compiler/checking.h"

#include <algorithm>
#include <filesystem>

#include "base/os/memory.h"
#include "base/strings.h"
#include "compiler/coverage.h"
#include "compiler/text_samples.h"
#include "compiler/ways.h"
#include "compiler/writers.h"
#include "formats/common/file_kind.h"
#include "partition/manifest.h"
#include "runtime/environment.h"
#include "runtime/manifest_runner.h"
#include "targets/registry.h"
#include "tensor/npy.h"
#include "tensor/recipes.h"
#include "verify/data.h"

namespace cleave {
namespace {

using Status = Verification::Status;

SessionOptions checking_session(const Source& source, const CompileOptions& options) {
  return {.threads = options.threads, .seconds_per_run = time_limit_for(source.model().graph())};
}

void add_note(Verification& verdict, const std::string& note) {
  verdict.reason += verdict.reason.empty() ? note : "\n" + note;
}

// The arrays of --expect, as one trial.
Reference read_expected(const std::string& path, const Feed& data, const Graph& graph) {
  std::vector<std::string> names;
  for (const Port& port : graph.output_ports()) names.push_back(port.name);
  NamedTensors arrays = read_npz(path);
  if (arrays.empty()) fail("{} has no arrays", path);
  name_by_position(arrays, names);
  Reference expected{.trials = {{.description = "the given data", .feed = data, .is_given = true}}};
  for (const auto& [name, array] : arrays) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      fail("{} has an array \"{}\", but the model has no such output{}", path, name, suggest(name, names));
    const DType dtype = graph.outputs()[found - names.begin()]->dtype();
    expected.output_names.push_back(name);
    expected.trials.front().expected.push_back(
        {is_float(dtype) && is_float(array.dtype()) ? converted(array, dtype) : array});
  }
  return expected;
}

// A GPU's own operators have no kernels here, so a manifest with any runs as one model, in which they are spelled out.
RuntimeSession open_manifest_on_the_cpu(const std::string& path, SessionOptions session) {
  std::map<std::string, std::string> substitutes;
  for (const ManifestSegment& segment : read_manifest(path).segments) {
    const std::optional<Device> device = Device::try_parse(segment.device);
    if (device && target_for(device->kind).checking.is_simulated) return Source(path).open(session);
    substitutes[segment.device] = "cpu";
  }
  session.substitutes = substitutes;
  return open_manifest(path, session);
}

Candidate candidate_of(const std::string& path, const Checking& checking, CheckedOn place, Precision precision,
                       const Source& source) {
  if (place == CheckedOn::kTarget && checking.open != nullptr)
    return {.open = std::bind_front(checking.open, path), .tries_settings = false};
  // Nobody will run an unfinished graph without the kernels, and its bodies would unpack every weight.
  Candidate candidate{.tries_stock_runtime = place == CheckedOn::kTarget};
  const bool is_half = precision == Precision::kFp16;
  if (checking.is_simulated || is_half)
    candidate.open_as_on_a_gpu = [path](const SessionOptions& options) {
      return Source(path).open_as_on_a_gpu(options);
    };
  // The CPU has no kernels for the first, and would widen all the weights of the second.
  if (checking.is_simulated || (is_half && !is_small(source))) return candidate;
  candidate.open = [path](const SessionOptions& options) {
    return is_manifest(path) ? open_manifest_on_the_cpu(path, options) : RuntimeSession::open_file(path, options);
  };
  return candidate;
}

}  // namespace

Judge judge_for(Source& source, const SessionOptions& session, ReferenceOptions options) {
  require_temporary_folder();
  const Graph& graph = source.model().graph();
  options.file_bytes = source.size().file_bytes;
  options.trace = tracer_of(source, session);
  Reference reference;
  if (options.progress) options.progress("loading the source", -1);
  std::optional<RuntimeSession> opened;
  try {
    opened.emplace(source.open(unoptimised_session(source, session)));
  } catch (const Error& error) {
    throw_if_environmental(error);
    reference = {.obstacle = error.what(), .source_loads = false};
  }
  if (opened) reference = record_reference(*opened, graph, options);
  return {std::move(reference), numerics_of(graph), variants_of(source, session)};
}

std::function<bool(const std::string&)> narrowed_outputs(const std::string& path) {
  if (names_an_ir(path) || is_manifest(path)) return [](const std::string&) { return true; };
  const ReadResult file = onnx_format::read_file(path, {.keep_cleave_operators = true});
  std::set<std::string> names;
  for (const auto& [name, numerics] : numerics_of(file.model->graph())) {
    if (numerics.has_int16 || numerics.has_half_weights || numerics.epsilon >= epsilon_of(DType::kF16))
      names.insert(name);
  }
  return [names](const std::string& name) { return names.contains(name); };
}

std::string unchecked_translation(const Source& source) {
  if (!source.framework().empty() && !names_an_ir(source.path()))
    return format("The reference was cleave's own plain translation from {}, and that is unchecked.",
                  source.framework());
  if (source.refusal().empty() || !source.model().domains.contains("com.microsoft")) return "";
  return format(
      "The reference was cleave's own plain reading of the source, and that is unchecked. "
      "ONNX Runtime refuses the file itself: {}",
      source.refusal());
}

Checker::Checker(Source& source, const CompileOptions& options, const TargetDef& target, CheckedOn place)
    : source_(source),
      options_(options),
      target_(target),
      place_(place),
      session_(target.checking.has_exact_blocked_products
                   ? with_exact_blocked_products(source, checking_session(source, options))
                   : checking_session(source, options)),
      data_(samples_for(source, options.data)),
      judge_(judge_for(
          source, session_,
          {.data = data_, .wide_integers = target.checking.tries_wide_integers, .progress = options.progress})) {
  // The result may be slower than the source without its kernels, and the machine may have become busy.
  constexpr double kSlowdownAllowed = 10;
  session_.seconds_per_run *= kSlowdownAllowed;
}

Verification Checker::check(const std::string& path, bool uses_kernels) { return check(path, uses_kernels, place_); }

Verification Checker::check_as_onnx(Model& model, const std::string& folder) {
  const TemporaryFolder scratch(folder);
  write_as_onnx(model, scratch.file("graph.onnx"));
  return check(scratch.file("graph.onnx"), false, CheckedOn::kCpu);
}

Verification Checker::check(const std::string& path, bool uses_kernels, CheckedOn place) {
  if (uses_kernels) require_kernels();
  judge_.set_rounding_steps(uses_kernels ? kKernelRoundingSteps : kPlainRoundingSteps);
  if (options_.precision != Precision::kFp32) judge_.set_narrowed(narrowed_outputs(path));
  SessionOptions session = session_;
  session.kernels = uses_kernels;
  const std::vector<Way> ways =
      ways_to_run(candidate_of(path, target_.checking, place, options_.precision, source_), source_, session);
  if (options_.progress) options_.progress("running the result", -1);
  Verification verdict = judge_.check(ways);
  if (verdict.status == Status::kDiffers) return verdict;

  require_coverage(verdict, reference(), source_, path, session_);
  if (!options_.expect.empty()) check_expected_outputs(*std::ranges::find(ways, SIZE_MAX, &Way::most_trials), verdict);
  state_limits(verdict);
  return verdict;
}

void Checker::check_expected_outputs(const Way& way, Verification& verdict) const {
  const Graph& graph = source_.model().graph();
  Reference expected = read_expected(options_.expect, data_.read(0).feed, graph);
  const std::vector<std::string> names = expected.output_names;
  const OutputNumerics numerics = numerics_of(graph);
  Judge judge(std::move(expected), numerics, {});
  if (options_.precision != Precision::kFp32) judge.set_narrowed([](const std::string&) { return true; });
  // As the comparison with the source has widened them.
  for (const OutputError& output : verdict.outputs) judge.fix_tolerance(output.name, output.tolerance);
  // What the optimiser does to the answers has been judged already.
  const Open open = way.unoptimised ? way.unoptimised : way.open;
  if (!reference().source_loads) {
    try {
      open();
    } catch (const Error& error) {
      fail("cannot hold the result to {}, since neither it nor the source loads: {}", options_.expect, error.what());
    }
  }
  Verification found = judge.check({{"against " + options_.expect, open}});

  const bool has_every_output = names.size() == numerics.size();
  const bool stands_for_the_source =
      reference().trials.empty() && has_every_output && branches_of(graph).empty() && found.status == Status::kVerified;
  if (stands_for_the_source)
    add_note(found, format("The source does not run, so the reference was {}.", options_.expect));
  if (stands_for_the_source || found.status > verdict.status) verdict = std::move(found);
  if (verdict.status == Status::kVerified && !has_every_output && !unchecked_translation(source_).empty()) {
    verdict.status = Status::kTranslationUnchecked;
    add_note(verdict,
             format("{} checks the translation of only these outputs: {}.", options_.expect, join(names, ", ")));
  }
}

void Checker::state_limits(Verification& verdict) const {
  if (verdict.status > Status::kTranslationUnchecked) return;
  if (const PrecisionDef& precision = precision_def(target_, options_.precision);
      precision.calibrates && data_.count == 0) {
    verdict.status = Status::kInconclusive;
    verdict.reason = format(
        "the result agrees on made-up inputs, but those are also all that the ranges for {} were measured on, and "
        "real ones may overflow; give some with --data",
        precision.name);
    return;
  }
  if (const std::string gap = unchecked_translation(source_); !gap.empty() && options_.expect.empty()) {
    verdict.status = Status::kTranslationUnchecked;
    add_note(verdict, gap + "\nTo check it, give the framework's results with --data and --expect.");
  } else if (!source_.refusal().empty() && options_.expect.empty()) {
    add_note(verdict,
             "The reference was cleave's own plain reading of the source, since ONNX Runtime refuses the file: " +
                 source_.refusal());
  }
  if (!target_.checking.caveat.empty()) add_note(verdict, std::string(target_.checking.caveat));
}

void refuse_if_unproved(const Verification& verdict, const Source& source, const std::string& output,
                        const CompileOptions& options) {
  const bool is_inconclusive = verdict.status == Status::kInconclusive;
  if (is_inconclusive && options.strict)
    throw InconclusiveError("the check was inconclusive, so nothing was written: " + verdict.reason);
  std::error_code missing;
  const bool replaces_source = std::filesystem::equivalent(source.path(), output, missing);
  if ((is_inconclusive || verdict.status == Status::kTranslationUnchecked) && replaces_source) {
    throw InconclusiveError(
        format("the result is not verified, so it does not replace its source; choose another name with -o\n  {}",
               verdict.reason));
  }
}

void run_on_samples(const RunSample& run, const Source& source, const CompileOptions& options) {
  const ReferenceOptions inputs{.data = samples_for(source, options.data),
                                .file_bytes = source.size().file_bytes,
                                .trace = tracer_of(source, checking_session(source, options)),
                                .progress = options.progress};
  const Reference runs = record_reference(run, source.model().graph(), inputs);
  // The reference has only a few of the samples.
  for (size_t index = 0; inputs.data.count > 1 && index < inputs.data.count; ++index) {
    const Sample sample = inputs.data.read(index);
    if (std::ranges::count(runs.trials, sample.description, &Trial::description) == 0) run(sample.feed);
  }
  os::release_free_memory();  // Or verification's own peak would come on top of what the runs have freed.
  if (runs.trials.empty()) fail("cannot measure the ranges for --precision: {}", runs.obstacle);
}

}  // namespace cleave
