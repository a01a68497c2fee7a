#include "compiler/split/simulator.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "base/hash.h"
#include "compiler/writers.h"
#include "formats/onnx/onnx.h"
#include "ir/builder.h"
#include "quantise/experiment.h"
#include "runtime/environment.h"
#include "runtime/plugins.h"
#include "runtime/worker.h"
#include "targets/htp/htp.h"
#include "tensor/compare.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

constexpr std::string_view kSamplePrefix = "sample of ";
// So many samples share one compilation of a segment, and are in memory together.
constexpr size_t kSamplesInABatch = 16;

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
  const std::string name = std::string(kSamplePrefix) + value->label();
  // A second reader of the floats would keep the provider from computing the node in integers.
  if (const Node* reader = sole_reader(value); reader != nullptr && reader->is(op::QuantizeLinear))
    value = builder.add(op::DequantizeLinear, {reader->output(), reader->input(1), reader->input(2)});
  const Values inputs{value, builder.ints(Ints(ends.size(), 0)), builder.ints(ends),
                      builder.ints(iota(0, std::ssize(ends))), builder.ints(steps)};
  graph.add_output({name}, builder.add(op::Slice, inputs));
}

// A mask's fill is as good at -1e4 as at minus infinity, which the HTP does not have.
Tensor with_masks_alike(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return tensor;
  std::vector<double> elements = tensor.to_doubles();
  for (double& element : elements) element = std::max(element, -6e4);
  return Tensor::of_doubles(DType::kF32, tensor.shape(), elements);
}

// The integers of a quantised tensor are quantities, which count from its zero point.
Tensor as_quantities(const Tensor& tensor, const Value& value) {
  const Node* quantiser = value.produced_by(op::QuantizeLinear);
  if (quantiser == nullptr || !is_integer(tensor.dtype())) return with_masks_alike(tensor);
  const double zero_point = single_element(quantiser->input(2)).value_or(0);
  return added(converted(tensor, DType::kF32), Tensor::scalar(DType::kF32, -zero_point));
}

// Error power over signal power; for integers, the share that differ. At most 1.
double noise_of(const Tensor& expected, const Tensor& actual) {
  const Difference difference = compare(expected, actual);
  if (difference.unequal_count > 0)
    return static_cast<double>(difference.unequal_count) / static_cast<double>(expected.count());
  return difference.fault.empty() ? std::min(difference.relative_l2 * difference.relative_l2, 1.0) : 1;
}

std::vector<Feed> inputs_of(const Segment& segment, const std::vector<Feed>& pools) {
  std::vector<Feed> feeds;
  for (const Feed& pool : pools) {
    Feed& feed = feeds.emplace_back();
    for (const Value* input : segment.inputs) feed.emplace(input->label(), pool.at(input->label()));
  }
  return feeds;
}

std::vector<Feed> results_of(const RuntimeSession& session, const std::vector<Feed>& samples) {
  std::vector<Feed> all;
  for (const Feed& inputs : samples) {
    Feed& results = all.emplace_back();
    for (const Tensor& tensor : session.run(inputs)) results.emplace(session.output_names()[results.size()], tensor);
  }
  return all;
}

}  // namespace

double db_of(const Tensor& expected, const Tensor& actual) {
  return std::min(kExactDb, 10 * std::log10(1 / noise_of(expected, actual)));
}

// Some samples on their way through a plan. Each segment runs twice: on the CPU from exact inputs, and on its own
// device from what the devices before it gave.
class Simulator::Batch {
 public:
  Batch(Simulator& simulator, size_t first, size_t count, Measurement& measurement)
      : simulator_(simulator), first_(first), measurement_(measurement) {
    for (size_t i = 0; i < count; ++i) exact_.push_back(simulator.examples_.inputs.read(first + i).feed);
    actual_ = exact_;
  }

  // Returns false if it has stopped early: at the last of the watched values, or at a failure.
  bool run(const Plan& plan, const Values& watched) {
    for (const Value* value : watched) watched_[value->label()] = value;
    size_t unseen = watched_.size();
    measurement_.segment_db.resize(plan.segments.size(), kExactDb);
    for (size_t index = 0; index < plan.segments.size(); ++index) {
      if (const Progress& progress = simulator_.options_.compile.progress)
        progress(format("simulator run {}: segment {} of {}", simulator_.runs_, index + 1, plan.segments.size()), -1);
      const std::unique_ptr<Model> model = extract(simulator_.workload_, plan.segments[index]);
      Values sampled;
      for (const Node& node : model->graph()) {
        if (watched_.contains(node.output()->label())) sampled.push_back(node.output());
      }
      unseen -= sampled.size();
      const bool is_last = !watched.empty() && unseen == 0;
      if (is_last) model->graph().clear_outputs();
      for (Value* value : sampled) add_sample(model->graph(), value);
      if (model->graph().outputs().empty()) return false;
      model->graph().remove_dead_nodes();
      if (!run_segment(*model, plan.segments[index], index) || is_last) return false;
    }
    compare_outputs(plan);
    return true;
  }

 private:
  bool run_segment(Model& model, const Segment& segment, size_t index) {
    const TemporaryFolder scratch;
    const std::string path = scratch.file("segment.onnx");
    if (draws_noise(model.graph())) {
      write_as_onnx(Experiment(model, scratch.path()).model(), path);  // With the noise that the examples had.
    } else {
      onnx_format::write_file(model, path);
    }
    SessionOptions on_cpu = literal_session();
    on_cpu.threads = simulator_.options_.compile.threads;
    const std::vector<Feed> wanted = results_of(RuntimeSession::open_file(path, on_cpu), inputs_of(segment, exact_));
    std::vector<Feed> got;
    try {
      got = segment.device == kHtpDevice
                ? simulator_.run_on_htp(path, segment, inputs_of(segment, actual_))
                : results_of(RuntimeSession::open_file(path, on_cpu), inputs_of(segment, actual_));
    } catch (const EnvironmentError&) {
      throw;
    } catch (const Error& error) {
      if (segment.device == kHtpDevice) {
        measurement_ = {.failed_segment = index, .failure = error.what()};
        return false;
      }
      // Its inputs, such as indices, are so wrong that it cannot run.
      measurement_.db = 0;
      measurement_.worst_sample = first_;
      std::fill(measurement_.segment_db.begin() + index, measurement_.segment_db.end(), 0);
      return false;
    }
    for (size_t sample = 0; sample < got.size(); ++sample) record(segment, index, sample, wanted[sample], got[sample]);
    return true;
  }

  void record(const Segment& segment, size_t index, size_t sample, const Feed& wanted, const Feed& got) {
    for (const auto& [label, value] : watched_) {
      const std::string name = std::string(kSamplePrefix) + label;
      if (wanted.contains(name))
        measurement_.noise[value] = noise_of(with_masks_alike(wanted.at(name)), with_masks_alike(got.at(name)));
    }
    for (const Value* output : segment.outputs) {
      const std::string& name = output->label();
      if (!wanted.contains(name)) continue;
      lower_segment_db(index, db_of(as_quantities(wanted.at(name), *output), as_quantities(got.at(name), *output)));
      exact_[sample].insert_or_assign(name, wanted.at(name));
      actual_[sample].insert_or_assign(name, got.at(name));
    }
  }

  void lower_segment_db(size_t index, double db) {
    measurement_.segment_db[index] = std::min(measurement_.segment_db[index], db);
  }

  void compare_outputs(const Plan& plan) {
    const Graph& graph = simulator_.workload_.model().graph();
    for (size_t sample = 0; sample < actual_.size(); ++sample) {
      const Outputs& expected = simulator_.examples_.expected.at(first_ + sample);
      for (size_t i = 0; i < graph.outputs().size(); ++i) {
        const double db = db_of(expected.at(i).at(0), actual_[sample].at(graph.output_ports()[i].name));
        if (db < measurement_.db) measurement_.worst_sample = first_ + sample;
        measurement_.db = std::min(measurement_.db, db);
        // On the CPU a quantised segment has the loss of quantising too, which only the source shows.
        for (size_t index = 0; index < plan.segments.size(); ++index) {
          const Segment& segment = plan.segments[index];
          if (segment.device == kHtpDevice && std::ranges::count(segment.outputs, graph.outputs()[i]) > 0)
            lower_segment_db(index, db);
        }
      }
    }
  }

  Simulator& simulator_;
  size_t first_;
  Measurement& measurement_;
  std::map<std::string, const Value*> watched_;
  // For each sample, the tensors so far.
  std::vector<Feed> exact_;
  std::vector<Feed> actual_;
};

Simulator::Simulator(const Workload& workload, const Examples& examples, const SplitOptions& options)
    : workload_(workload), examples_(examples), options_(options) {}

std::vector<Feed> Simulator::run_on_htp(const std::string& path, const Segment& segment,
                                        const std::vector<Feed>& samples) {
  uint64_t key = hash_bytes(map_file(path).text());
  for (const Feed& inputs : samples) {
    for (const auto& [name, tensor] : inputs) key = hash_combine(key, hash_bytes(tensor.bytes().text()));
  }
  if (const auto known = known_results_.find(key); known != known_results_.end()) return known->second;

  const double deadline = static_cast<double>(samples.size()) * deadline_for(path, segment.work, options_);
  try {
    return known_results_[key] = run_in_worker(path, htp_settings(options_), samples, deadline);
  } catch (const EnvironmentError&) {
    throw;
  } catch (const Error& error) {
    throw Error(shortened(error.what()));
  }
}

Measurement Simulator::measure(const Plan& plan) {
  ++runs_;
  Measurement measurement;
  const size_t count = examples_.inputs.count;
  for (size_t first = 0; first < count; first += kSamplesInABatch) {
    // Memory must not grow with the number of samples.
    if (first > 0) known_results_.clear();
    if (!Batch(*this, first, std::min(kSamplesInABatch, count - first), measurement).run(plan, {})) break;
  }
  return measurement;
}

Measurement Simulator::watch(const Plan& plan, const Values& watched, size_t sample) {
  ++runs_;
  Measurement measurement;
  Batch(*this, sample, 1, measurement).run(plan, watched);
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
    run_on_htp(scratch.file("part.onnx"), segment, {zeros});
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
