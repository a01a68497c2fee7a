#include "compiler/split/simulator.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "formats/onnx/onnx.h"
#include "ir/builder.h"
#include "runtime/environment.h"
#include "runtime/plugins.h"
#include "runtime/worker.h"
#include "targets/htp/htp.h"
#include "tensor/compare.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

constexpr std::string_view kSamplePrefix = "sample of ";

HtpSettings htp_settings(const SplitOptions& options) {
  const htp::Soc& soc = htp::find_soc(options.soc);
  return {soc.model, soc.arch, options.vtcm_mb};
}

// The simulator takes from half a second to four for a GFLOP, and the compiler a quarter of one for a million weights.
// This leaves room for a busy machine.
double deadline_for(const std::string& path, double work, const SplitOptions& options) {
  const auto bytes = static_cast<double>(map_file(path).size());
  return options.deadline > 0 ? options.deadline : 60 + 15e-9 * work + 1e-6 * bytes;
}

// ONNX Runtime's messages begin with its source's paths, and end in advice that does not apply.
std::string shortened(const std::string& failure) {
  if (failure.find("fallback to CPU EP") != std::string::npos) return "refuses it";
  if (const size_t at = failure.find("Failed to finalize"); at != std::string::npos) {
    return failure.find("MEM_ALLOC") != std::string::npos ? "has too little memory for it" : "cannot finalise it";
  }
  constexpr size_t kLongest = 200;
  return failure.substr(0, std::min(failure.find('\n'), kLongest));
}

// A few thousand elements, spread over the whole tensor, so that every result can be watched at once.
void add_sample(Graph& graph, Value* value) {
  constexpr int64_t kMostElements = 8192;
  auto shape = value->has_shape() ? to_ints(value->shape()) : std::nullopt;
  if (!shape || shape->empty() || product(*shape) == 0) return;
  Ints steps(shape->size(), 1);
  const Ints ends = *shape;
  while (product(*shape) > kMostElements) {
    const auto axis = std::ranges::max_element(*shape) - shape->begin();
    steps[axis] = 2 * steps[axis] + 1;
    (*shape)[axis] = (ends[axis] + steps[axis] - 1) / steps[axis];
  }
  GraphBuilder builder(graph);
  const Values inputs{value, builder.ints(Ints(ends.size(), 0)), builder.ints(ends),
                      builder.ints(iota(0, std::ssize(ends))), builder.ints(steps)};
  graph.add_output({std::string(kSamplePrefix) + value->label()}, builder.add(op::Slice, inputs));
}

// A mask's fill is as good at -1e4 as at minus infinity, which the HTP does not have.
Tensor with_masks_alike(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return tensor;
  std::vector<double> elements = tensor.to_doubles();
  for (double& element : elements) element = std::max(element, -6e4);
  return Tensor::of_doubles(DType::kF32, tensor.shape(), elements);
}

// Error power over signal power; for integers, the share that differ. At most 1.
double noise_of(const Tensor& expected, const Tensor& actual) {
  const Difference difference = compare(expected, actual);
  if (difference.unequal_count > 0)
    return static_cast<double>(difference.unequal_count) / static_cast<double>(expected.count());
  return difference.fault.empty() ? std::min(difference.relative_l2 * difference.relative_l2, 1.0) : 1;
}

double db_of(const Tensor& expected, const Tensor& actual) {
  return std::min(kExactDb, 10 * std::log10(1 / noise_of(expected, actual)));
}

Feed inputs_of(const Segment& segment, const Feed& pool) {
  Feed feed;
  for (const Value* input : segment.inputs) feed.emplace(input->label(), pool.at(input->label()));
  return feed;
}

Feed results_of(const RuntimeSession& session, const Feed& inputs) {
  Feed results;
  for (const Tensor& tensor : session.run(inputs)) results.emplace(session.output_names()[results.size()], tensor);
  return results;
}

}  // namespace

Simulator::Simulator(const Workload& workload, const Trial& trial, const SplitOptions& options)
    : workload_(workload), trial_(trial), options_(options) {}

Feed Simulator::run_on_htp(const std::string& path, const Segment& segment, const Feed& inputs) {
  uint64_t key = hash_bytes(map_file(path).text());
  for (const auto& [name, tensor] : inputs) key = hash_combine(key, hash_bytes(tensor.bytes().text()));
  if (const auto known = known_results_.find(key); known != known_results_.end()) return known->second;

  const double deadline = deadline_for(path, segment.work, options_);
  try {
    return known_results_[key] = run_in_worker(path, htp_settings(options_), inputs, deadline);
  } catch (const EnvironmentError&) {
    throw;
  } catch (const Error& error) {
    throw Error(shortened(error.what()));
  }
}

// Each segment runs twice: on the CPU from exact inputs, and on its own device from what the devices before it gave.
Measurement Simulator::measure(const Plan& plan, const Values& watched) {
  ++runs_;
  SessionOptions on_cpu = literal_session();
  on_cpu.threads = options_.compile.threads;
  std::map<std::string, const Value*> samples;
  for (const Value* value : watched) samples[value->label()] = value;
  size_t unseen = samples.size();
  Measurement measurement;
  Feed exact = trial_.feed;
  Feed actual = trial_.feed;
  for (size_t index = 0; index < plan.segments.size(); ++index) {
    const Segment& segment = plan.segments[index];
    if (options_.compile.progress) {
      options_.compile.progress(format("simulator run {}: segment {} of {}", runs_, index + 1, plan.segments.size()),
                                -1);
    }
    const std::unique_ptr<Model> model = extract(workload_, segment);
    Values sampled;
    for (const Node& node : model->graph()) {
      if (samples.contains(node.output()->label())) sampled.push_back(node.output());
    }
    unseen -= sampled.size();
    const bool is_last = !watched.empty() && unseen == 0;
    if (is_last) model->graph().clear_outputs();
    for (Value* value : sampled) add_sample(model->graph(), value);
    if (model->graph().outputs().empty()) return measurement;
    model->graph().remove_dead_nodes();
    const TemporaryFolder scratch;
    const std::string path = scratch.file("segment.onnx");
    onnx_format::write_file(*model, path);

    const Feed wanted = results_of(RuntimeSession::open_file(path, on_cpu), inputs_of(segment, exact));
    Feed got;
    try {
      got = segment.device == kHtpDevice
                ? run_on_htp(path, segment, inputs_of(segment, actual))
                : results_of(RuntimeSession::open_file(path, on_cpu), inputs_of(segment, actual));
    } catch (const EnvironmentError&) {
      throw;
    } catch (const Error& error) {
      if (segment.device == kHtpDevice) return {.failed_segment = index, .failure = error.what()};
      // Its inputs, such as indices, are so wrong that it cannot run.
      measurement.db = 0;
      measurement.segment_db.resize(plan.segments.size(), 0);
      return measurement;
    }
    double& worst = measurement.segment_db.emplace_back(kExactDb);
    for (const auto& [name, tensor] : wanted) {
      const Tensor clamped = with_masks_alike(tensor);
      if (name.starts_with(kSamplePrefix) && samples.contains(name.substr(kSamplePrefix.size()))) {
        measurement.noise[samples.at(name.substr(kSamplePrefix.size()))] =
            noise_of(clamped, with_masks_alike(got.at(name)));
        continue;
      }
      worst = std::min(worst, db_of(clamped, with_masks_alike(got.at(name))));
      exact.insert_or_assign(name, tensor);
      actual.insert_or_assign(name, got.at(name));
    }
    if (is_last) return measurement;
  }
  const std::vector<Port>& outputs = workload_.model().graph().output_ports();
  for (size_t i = 0; i < outputs.size(); ++i) {
    measurement.db = std::min(measurement.db, db_of(trial_.expected.at(i).at(0), actual.at(outputs[i].name)));
  }
  return measurement;
}

// It runs too, on zeros, since some faults show only then.
std::string Simulator::failure_of(const Segment& segment) {
  if (options_.compile.progress)
    options_.compile.progress(format("looking for the culprit among {} nodes", segment.nodes.size()), -1);
  const TemporaryFolder scratch;
  onnx_format::write_file(*extract(workload_, segment), scratch.file("part.onnx"));
  Feed zeros;
  for (const Value* input : segment.inputs) {
    zeros.emplace(input->label(), broadcast_to(Tensor::scalar(input->dtype(), 0), to_ints(input->shape()).value()));
  }
  try {
    run_on_htp(scratch.file("part.onnx"), segment, zeros);
    return "";
  } catch (const EnvironmentError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

void write_context(const std::string& segment_path, const std::string& context_path, double work,
                   const SplitOptions& options) {
  HtpSettings htp = htp_settings(options);
  htp.context_path = context_path;
  try {
    compile_in_worker(segment_path, htp, deadline_for(segment_path, work, options));
  } catch (const EnvironmentError&) {
    throw;
  } catch (const Error& error) {
    fail("cannot precompile {}: the htp {}", file_name_of(segment_path), shortened(error.what()));
  }
}

}  // namespace cleave
