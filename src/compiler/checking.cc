#include "compiler/checking.h"

#include <malloc.h>

#include <algorithm>

#include "base/strings.h"
#include "compiler/writers.h"
#include "partition/manifest.h"
#include "runtime/libraries.h"
#include "runtime/manifest_runner.h"
#include "tensor/npy.h"
#include "tensor/recipes.h"
#include "verify/data.h"

namespace cleave {
namespace {

using Status = Verification::Status;

SessionOptions checking_session(const Source& source, int threads) {
  SessionOptions options = literal_session();
  options.threads = threads;
  options.seconds_per_run = time_limit_for(source.model().graph());
  return options;
}

ReferenceOptions reference_options(const Source& source, const CompileOptions& options) {
  // Room for the activations of any model of ordinary proportions, but not for a fill that only a file's header asks
  // for.
  constexpr uint64_t kFreeBytes = uint64_t{512} << 20;
  constexpr uint64_t kBytesPerFileByte = 4;
  ReferenceOptions reference{.largest_tensor_bytes = kFreeBytes + kBytesPerFileByte * source.size().file_bytes,
                             .progress = options.progress};
  if (!options.data.empty()) reference.data = read_feed(options.data, source.model().graph());
  return reference;
}

// A GPU's own operators have no kernels here, so a manifest with any runs as one model, in which they are spelled out.
RuntimeSession open_manifest_on_the_cpu(const std::string& path, SessionOptions session) {
  std::map<std::string, std::string> substitutes;
  for (const ManifestSegment& segment : read_manifest(path).segments) {
    if (segment.device.starts_with("cuda")) return Source(path).open(session);
    substitutes[segment.device] = "cpu";
  }
  session.substitutes = substitutes;
  return open_manifest(path, session);
}

Verification worse_of(const Verification& first, Verification second, std::string_view context) {
  if (second.status <= first.status) return first;
  second.reason = format("{}, {}", context, second.reason);
  return second;
}

}  // namespace

Judge judge_for(Source& source, const SessionOptions& session, const ReferenceOptions& options) {
  const Graph& graph = source.model().graph();
  Reference reference;
  if (options.progress) options.progress("loading the source", -1);
  std::optional<RuntimeSession> opened;
  try {
    opened.emplace(source.open(session));
  } catch (const Error& error) {
    reference.obstacle = error.what();
  }
  if (opened) reference = record_reference(*opened, graph, options);
  const auto perturbed_source = [&source, session](double relative) {
    return source.open_perturbed(session, relative);
  };
  return {std::move(reference), numerics_of(graph), perturbed_source};
}

Checker::Checker(Source& source, const CompileOptions& options)
    : source_(source),
      options_(options),
      numerics_(numerics_of(source.model().graph())),
      session_(checking_session(source, options.threads)),
      judge_(judge_for(source, session_, reference_options(source, options))) {
  // The result may be slower than the source without its kernels, and the machine may have become busy.
  constexpr double kSlowdownAllowed = 10;
  session_.seconds_per_run *= kSlowdownAllowed;
  if (options.precision != Precision::kFp32) judge_.allow_for_16_bits();
}

Verification Checker::check(const std::string& path, bool uses_kernels) {
  if (uses_kernels) kernel_instruction_set();  // A broken installation is an error of its own, and no mismatch.
  judge_.set_rounding_steps(uses_kernels ? kKernelRoundingSteps : numerics_.rounding_steps);
  const auto opener = [&](bool kernels) -> Judge::Open {
    SessionOptions session = session_;
    session.kernels = kernels;
    if (is_manifest(path)) return [path, session] { return open_manifest_on_the_cpu(path, session); };
    if (names_an_ir(path)) return [path, session] { return Source(path).open(session); };
    if (options_.target == Target::kCuda || options_.precision == Precision::kFp16) {
      return [path, session] { return Source(path).open_as_on_a_gpu(session); };
    }
    return [path, session] { return RuntimeSession::open_file(path, session); };
  };
  if (options_.progress) options_.progress("running the result", -1);
  Verification verdict = judge_.check(opener(uses_kernels));
  if (uses_kernels && verdict.status != Status::kDiffers) {
    if (options_.progress) options_.progress("running the result without the kernels", -1);
    verdict = worse_of(verdict, judge_.check(opener(false), 1), "without the kernel library");
  }
  if (!options_.expect.empty() && verdict.status != Status::kDiffers && !judge_.reference().trials.empty()) {
    verdict = worse_of(verdict, check_expected_outputs(opener(uses_kernels), verdict), "against " + options_.expect);
  }
  if (verdict.status == Status::kVerified && !source_.refusal().empty() && options_.expect.empty()) {
    verdict.reason = format(
        "The reference was cleave's own plain reading of the source, and that reading is unchecked. "
        "ONNX Runtime refuses the file itself: {}",
        source_.refusal());
  }
  if (verdict.status == Status::kVerified && !source_.framework().empty() && options_.expect.empty()) {
    verdict.reason = format(
        "The reference was cleave's own plain translation from {}, and that translation is unchecked. "
        "To check it, give the framework's results with --data and --expect.",
        source_.framework());
  }
  if (verdict.status == Status::kVerified && options_.target == Target::kCuda) {
    verdict.reason += verdict.reason.empty() ? "" : "\n";
    verdict.reason +=
        "The GPU's operators were simulated on the CPU. To check on a GPU, use `cleave compare --device cuda`.";
  }
  return verdict;
}

Verification Checker::check_expected_outputs(const Judge::Open& open, const Verification& against_source) const {
  const Reference& source = judge_.reference();
  const Trial& data = source.trials.front();
  Reference expected{.trials = {Trial{data.description, data.feed}}};
  Numerics numerics{.epsilon = numerics_.epsilon};
  double tolerance = 0;
  NamedTensors arrays = read_npz(options_.expect);
  name_by_position(arrays, source.output_names);
  for (const auto& [name, array] : arrays) {
    const auto found = std::ranges::find(source.output_names, name);
    if (found == source.output_names.end()) {
      fail("{} has an array \"{}\", but the model has no such output{}", options_.expect, name,
           suggest(name, source.output_names));
    }
    const auto index = found - source.output_names.begin();
    const DType dtype = data.expected[index].empty() ? array.dtype() : data.expected[index].front().dtype();
    expected.output_names.push_back(name);
    expected.trials.front().expected.push_back(
        {is_float(dtype) && is_float(array.dtype()) ? converted(array, dtype) : array});
    numerics.is_random.push_back(numerics_.is_random[index]);
    tolerance = std::max(tolerance, against_source.outputs[index].tolerance);
  }
  if (expected.output_names.empty()) fail("{} has no arrays", options_.expect);
  Judge judge(std::move(expected), numerics, nullptr);
  judge.set_tolerance(tolerance);
  return judge.check(open);
}

void measure_ranges(RangeMeter& meter, const Source& source, const CompileOptions& options) {
  const ReferenceOptions inputs = reference_options(source, options);
  const Reference runs =
      record_reference([&](const Feed& feed) { return meter.run(feed); }, source.model().graph(), inputs);
  ::malloc_trim(0);  // Or verification's own peak would come on top of what the meter has freed.
  if (runs.trials.empty()) fail("cannot measure the ranges for fp16: {}", runs.obstacle);
}

void check_against_runtime_schemas(Model& model) {
  Graph& graph = model.graph();
  for (Value* weight : constants_of(graph)) {
    if (weight->constant()->is_small()) continue;
    Graph::replace_uses(*weight, *graph.add_input({format("cleave.weight.{}", graph.inputs().size())}, weight->type()));
  }
  const std::string fault = RuntimeSession::fault_in_graph(onnx_format::write_bytes(model));
  // A source's own unknown operators are no fault of ours.
  if (!fault.empty() && fault.find("is not a registered function/op") == std::string::npos)
    bug("ONNX Runtime refuses the graph: {}", fault);
}

}  // namespace cleave
