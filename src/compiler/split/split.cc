// `cleave split`, from the source file to the committed manifest.
#include "cleave/split.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <map>

#include "base/strings.h"
#include "compiler/checking.h"
#include "compiler/files.h"
#include "compiler/model_output.h"
#include "compiler/options.h"
#include "compiler/pipeline.h"
#include "compiler/repeatable.h"
#include "compiler/report_page.h"
#include "compiler/split/quantised_search.h"
#include "compiler/split/split_page.h"
#include "compiler/split/writing.h"
#include "compiler/text_samples.h"
#include "compiler/writers.h"
#include "partition/pins.h"
#include "runtime/manifest_runner.h"
#include "runtime/plugins.h"
#include "runtime/registry.h"
#include "targets/cpu/full_precision.h"
#include "targets/htp/htp.h"
#include "targets/onnx/target.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

std::vector<Device> parse_devices(const SplitOptions& options) {
  if (options.devices.empty()) fail_usage("--devices names no device");
  std::vector<Device> devices;
  for (const std::string& name : options.devices) {
    devices.push_back(Device::parse(name, options.providers));
    if (std::ranges::count(options.devices, name) > 1) fail_usage("--devices names {} twice", name);
  }
  return devices;
}

// The target whose stages the whole model goes through before it is cut.
const TargetDef& target_for_the_whole(const std::vector<Device>& devices) {
  for (const Device& device : devices) {
    if (const TargetDef& target = target_for(device.kind); target.splitting.shapes_the_whole_model) return target;
  }
  return onnx_target();
}

bool is_quantised(const SplitOptions& options) { return options.compile.precision == Precision::kW8A16; }

void check_split_options(const SplitOptions& options) {
  htp::find_soc(options.soc);
  constexpr int kLargestVtcm = 8;
  if (options.vtcm_mb < 0 || options.vtcm_mb > kLargestVtcm) fail_usage("--vtcm is from 1 to {} MB", kLargestVtcm);
  if (std::isnan(options.min_db) || options.min_db < 0 || options.min_db > kExactDb)
    fail_usage("--min-db is from 0 to {}", kExactDb);
  if (!(options.deadline >= 0)) fail_usage("--deadline is negative");
  if (options.contexts && std::ranges::count(options.devices, kHtpDevice) == 0)
    fail_usage("--contexts is for the device htp");
  if (is_quantised(options) && std::ranges::count(options.devices, kHtpDevice) == 0)
    fail_usage("--precision w8a16 is for the device htp");
  if (is_quantised(options) && options.compile.max_error) fail_usage("a split is held to --min-db, not to --max-error");
}

// A manifest has no place for an input that may be left out.
void freeze_defaults(Model& model, std::vector<std::string>& warnings) {
  Graph& graph = model.graph();
  for (size_t i = graph.input_ports().size(); i-- > 0;) {
    const Port port = graph.input_ports()[i];
    if (!port.default_value) continue;
    Graph::replace_uses(*graph.inputs()[i], *model.constant(*port.default_value));
    graph.remove_input(i);
    if (warnings.empty() || !warnings.back().starts_with("inputs with defaults")) {
      warnings.push_back(format("inputs with defaults, such as \"{}\", are now constants", port.name));
    }
  }
}

std::string trade_off_table(const std::vector<TriedPlan>& tried) {
  std::string table = "  work on the HTP  segments     dB";
  for (const TriedPlan& plan : tried)
    table += format("\n  {:14.0f}%  {:8}  {:5.1f}", 100 * plan.share, plan.segments, plan.db);
  return table;
}

class Splitter {
 public:
  Splitter(const std::string& path, const SplitOptions& options)
      : options_(options),
        compile_(options.compile),
        in_floats_(options.compile),
        devices_(parse_devices(options)),
        whole_target_(target_for_the_whole(devices_)),
        source_(path, compile_.edits, compile_.source) {
    report_.output = compile_.output.empty() ? beside_model(path, ".split.json") : compile_.output;
    report_.warnings = source_.warnings();
    in_floats_.precision = Precision::kFp32;
  }

  SplitReport run() {
    if (!has_extension(report_.output, ".json")) fail_usage("the manifest's name must end in .json");
    const std::unique_ptr<Model> model = source_.model().clone();
    const Pins pins(options_.places, model->graph());
    for (const Pin& pin : pins.all()) {
      if (!has_device(pin.device)) fail_usage("--place names the device \"{}\", which --devices lacks", pin.device);
    }
    if (options_.contexts && htp_plugin_path().empty()) plugin_for({.device = Device::htp()});
    optimise(*model, pins);
    warn_about_free_sizes(model->graph());
    create_folder(folder_of(report_.output));
    ModelOutput output(report_.output, source_.files());
    const std::unique_ptr<StagedOutput> page = stage_page(compile_.report, source_.files(), report_.output);
    if (compile_.verify) checker_.emplace(source_, in_floats_, onnx_target());
    if (is_quantised(options_)) {
      quantise_into(*model, pins, output.staged_path());
    } else {
      const Workload workload(*model, options_.constants);
      const Plan plan = plan_and_prove(workload, place(workload, pins), folder_of(output.staged_path()));
      write(workload, plan, output.staged_path());
      if (checker_) accept(checker_->check(output.staged_path(), uses_kernels_), "run on the CPU, the segments differ");
    }
    if (page) split_page(source_.path(), report_).write(page->staged_path());
    output.commit();
    if (page) page->commit();
    return std::move(report_);
  }

 private:
  bool has_device(std::string_view device) const { return std::ranges::count(options_.devices, device) > 0; }
  void announce(std::string_view activity) const {
    if (compile_.progress) compile_.progress(activity, -1);
  }

  void optimise(Model& model, const Pins& pins) {
    announce("optimising");
    freeze_defaults(model, report_.warnings);
    PipelineOptions pipeline{.target = &whole_target_,
                             .precision = compile_.precision,
                             .opset = compile_.opset,
                             .rewrite = rewrite_options(compile_)};
    pipeline.rewrite.pinned_device = [&](const Node& node) {
      const Pin* pin = pins.pin_of(node);
      return pin != nullptr ? std::string_view(pin->device) : "";
    };
    std::ranges::copy(run_pipeline(model, registry_, pipeline).warnings, std::back_inserter(report_.warnings));
  }

  // On the first device that supports the task, unless it is pinned.
  Placements place(const Workload& workload, const Pins& pins) const {
    std::map<std::string, ObstacleFinder> finders;
    for (const Device& device : devices_) {
      if (const auto make = target_for(device.kind).splitting.obstacles) finders[device.name] = make();
    }
    Placements placements;
    for (const Task& task : workload.tasks()) {
      const auto obstacle_on = [&](const std::string& device) {
        std::string reason;
        const auto finder = finders.find(device);
        if (finder == finders.end()) return reason;
        for (size_t i = 0; reason.empty() && i < task.group.size(); ++i) reason = finder->second(*task.group[i]);
        return reason;
      };
      if (const Pin* pin = pins.pin_of(*task.node)) {
        const std::string obstacle = obstacle_on(pin->device);
        if (!obstacle.empty()) fail("{} is pinned to the {}, but {}", task.node->describe(), pin->device, obstacle);
        placements.push_back({pin->device, "pinned by --place", true});
        continue;
      }
      const auto device =
          std::ranges::find_if(options_.devices, [&](const auto& name) { return obstacle_on(name).empty(); });
      const std::string reason = obstacle_on(options_.devices.front());
      if (device == options_.devices.end())
        fail("{} has no device: {}. Add cpu to --devices", task.node->describe(), reason);
      placements.push_back({*device, reason});
    }
    return placements;
  }

  PlanOptions plan_options() const {
    PlanOptions plan{.memory = options_.memory > 0 ? options_.memory : UINT64_MAX, .has_host = has_device(kHostDevice)};
    const Device::Kind preferred = devices_.front().kind;
    if (!target_for(preferred).splitting.shares_work) return plan;
    for (const Device& device : devices_) {
      if (device.is(preferred)) plan.peers.push_back(device.name);
    }
    return plan;
  }

  std::string why_unproved() const {
    if (!checker_) return "--no-verify was given";
    const Reference& reference = checker_->reference();
    return reference.trials.empty() ? "the source does not run: " + reference.obstacle : "";
  }

  void warn_about_free_sizes(const Graph& graph) {
    const auto is_fixed = [](const Value* input) { return input->has_shape() && to_ints(input->shape()); };
    if (options_.memory > 0 && !std::ranges::all_of(graph.inputs(), is_fixed))
      report_.warnings.emplace_back("--memory counts each size that may vary as 1; fix them with --dim");
  }

  // Empty, with a warning, if the plan cannot be proved.
  std::optional<Examples> examples_for_proof(const std::string& folder) {
    if (checker_ && htp_plugin_path().empty()) {
      fail(
          "a plan for the htp is proved on its simulator, which is missing. Install cleave-ml[htp], or set "
          "CLEAVE_QNN_LIB to libonnxruntime_providers_qnn.so. --no-verify writes an unproved plan");
    }
    if (const std::string reason = why_unproved(); !reason.empty()) {
      report_.warnings.push_back(format("the split is unproved, since {}: it follows the table of operators{}", reason,
                                        is_quantised(options_) ? ", and errors measured on the CPU" : " alone"));
      return std::nullopt;
    }
    if (!compile_.data.empty()) return given_examples(source_, compile_, folder);
    report_.warnings.emplace_back("accuracy was measured on made-up inputs; give real ones with --data");
    return made_up_example(checker_.value().reference(), source_, compile_, folder);
  }

  void require_accuracy(const SearchResult& found, int simulator_runs) {
    if (found.measurement.db < options_.min_db) {
      throw MismatchError(
          format("no plan that keeps most of the work on the HTP reaches {:g} dB, so nothing was written\n{}\n"
                 "Lower --min-db, or move more to the CPU with --place.",
                 options_.min_db, trade_off_table(found.tried)));
    }
    report_.simulator_runs = simulator_runs;
    report_.db = found.measurement.db;
    segment_db_ = found.measurement.segment_db;
  }

  Plan plan_and_prove(const Workload& workload, const Placements& placements, const std::string& folder) {
    announce("planning");
    const std::optional<Examples> examples =
        share_on(workload, placements, kHtpDevice) > 0 ? examples_for_proof(folder) : std::nullopt;
    if (!examples) return make_plan(workload, placements, plan_options());
    Simulator simulator(workload, *examples, options_);
    SearchResult found =
        search_plan(workload, placements, plan_options(), std::string(kHtpDevice), options_.min_db, simulator);
    require_accuracy(found, simulator.runs());
    return std::move(found.plan);
  }

  void quantise_into(Model& model, const Pins& pins, const std::string& path) {
    const Laboratory laboratory{samples_for(source_, compile_.data), folder_of(path), compile_.threads,
                                compile_.progress};
    const std::optional<Examples> examples = examples_for_proof(laboratory.folder);
    std::vector<std::string> exempt = compile_.keep_fp32;
    exempt.insert(exempt.end(), compile_.keep.begin(), compile_.keep.end());
    const htp::NodeTest is_exempt = matches_any(exempt);
    htp::prepare_for_quantising(model, laboratory, is_exempt);
    // Under the loss from quantising, a small fault of another rewrite would not show.
    if (checker_) accept(checker_->check_as_onnx(*model.clone(), laboratory.folder), "the float graph differs");
    if (laboratory.samples.count == 1)
      report_.warnings.emplace_back("the one sample both calibrated and measured; give --data a folder of several");

    const Workload floats(model, options_.constants);
    const Placements placements = place(floats, pins);
    const QuantisedPlan plan = search_quantised_plan(
        {floats, placements, plan_options(), options_, laboratory, is_exempt, examples ? &*examples : nullptr});
    if (examples) require_accuracy(plan.found, plan.simulator_runs);
    report_.quantisation = plan.quantisation;
    if (std::ranges::count(plan.quantisation.layers, 8, &LayerPrecision::bits) == 0)
      report_.warnings.emplace_back("--precision w8a16 gave no layer 8-bit weights");
    write(*plan.workload, plan.found.plan, path);
    if (examples) check_quantised_segments(path, *examples);
  }

  // The simulator has run the same segments, but not from these files and by this manifest.
  void check_quantised_segments(const std::string& path, const Examples& examples) {
    announce("running the result");
    SessionOptions on_cpu = literal_session();
    on_cpu.threads = compile_.threads;
    on_cpu.substitutes.emplace();
    for (const std::string& device : options_.devices) on_cpu.substitutes->emplace(device, kHostDevice);
    // Noise can be fixed only in the segments joined into one model.
    std::optional<Source> joined;
    std::optional<Repeatable> repeatable;
    if (draws_noise(source_.model().graph()))
      repeatable.emplace(joined.emplace(path), /*keeps_kernels=*/false, folder_of(report_.output));
    const RuntimeSession session = repeatable ? repeatable->open(on_cpu) : open_manifest(path, on_cpu);
    double db = kExactDb;
    const MeasuredSamples measured(examples.inputs.count);
    for (const std::vector<size_t>* group : {&measured.held_out, &measured.calibrating}) {
      for (const size_t sample : *group) {
        const Outputs outputs = run_sample(session, examples.inputs.read(sample));
        for (size_t i = 0; i < outputs.size(); ++i)
          db = std::min(db, db_of(examples.expected[sample].at(i).at(0), outputs[i].at(0)));
      }
    }
    if (db < options_.min_db)
      throw MismatchError(format("run on the CPU, the segments have only {:.1f} dB, so nothing was written", db));
    report_.quantisation.error = std::pow(10, -db / 20);
  }

  void write(const Workload& workload, const Plan& plan, const std::string& path) {
    const bool has_exact_readers =
        plan.segments.size() > 1 && has_layers_whose_readers_need_full_precision(workload.model().graph());
    const auto lower = [&](Model& model, const std::string& name) {
      const Device& device = *std::ranges::find(devices_, name, &Device::name);
      const TargetDef& target = target_for(device.kind);
      const bool stays_standard = whole_target_.splitting.shapes_the_whole_model && !target.splitting.needs_its_stages;
      if (&target == &whole_target_ || stays_standard) return;
      const PipelineResult lowered = run_pipeline(model, registry_,
                                                  {.target = &target,
                                                   .opset = compile_.opset,
                                                   .rewrite = rewrite_options(compile_),
                                                   .has_exact_readers = has_exact_readers});
      if (target.splitting.needs_its_stages) std::ranges::copy(lowered.warnings, std::back_inserter(report_.warnings));
      uses_kernels_ |= !kernel_operators(model).empty();
    };
    Manifest manifest = write_segments(workload, plan, path, options_, lower);
    if (has_device(kHtpDevice)) {
      const htp::Soc& soc = htp::find_soc(options_.soc);
      manifest.target = {options_.soc, soc.model, soc.arch, options_.vtcm_mb, options_.min_db, report_.db};
    }
    if (is_quantised(options_)) record_quantisation(manifest.target.value());
    write_manifest(manifest, path);
    refuse_to_replace_source(folder_of(path));
    for (size_t i = 0; i < plan.segments.size(); ++i) describe(workload, plan, i, manifest.segments[i]);
  }

  void record_quantisation(ManifestTarget& target) const {
    target.precision = precision_def(whole_target_, compile_.precision).name;
    for (const LayerPrecision& layer : report_.quantisation.layers) {
      if (!layer.reason.empty()) target.widened.push_back({layer.node, layer.format, layer.reason});
    }
  }

  void describe(const Workload& workload, const Plan& plan, size_t index, const ManifestSegment& entry) {
    const Segment& segment = plan.segments[index];
    SegmentReport row{.file = entry.model.file,
                      .device = segment.device,
                      .once = segment.once,
                      .nodes = entry.last_node - entry.first_node + 1,
                      .flops_share = segment.work / workload.total_work(),
                      .weight_bytes = weight_bytes(workload, segment.tasks),
                      .reasons = segment.reasons,
                      .activation_bytes = activation_bytes(workload, segment.tasks)};
    for (const Value* output : segment.outputs) row.boundary_bytes += estimated_bytes(*output);
    if (!segment_db_.empty()) row.db = segment_db_[index];
    report_.segments.push_back(std::move(row));

    for (const int task : segment.tasks) {
      const Node& node = *workload.tasks()[task].node;
      const auto is_asked = [&](const std::string& part) { return node.describe().find(part) != std::string::npos; };
      if (std::ranges::none_of(compile_.explain, is_asked)) continue;
      const std::string& reason = plan.placements[task].reason;
      report_.placements.push_back({node.describe(), static_cast<int64_t>(index), segment.device,
                                    reason.empty() ? "the preferred device" : reason});
    }
  }

  void refuse_to_replace_source(const std::string& staging) const {
    for (const fs::directory_entry& entry : fs::directory_iterator(staging)) {
      const fs::path destination = fs::path(folder_of(report_.output)) / entry.path().filename();
      std::error_code missing;
      if (std::ranges::any_of(source_.files(),
                              [&](const auto& file) { return fs::equivalent(file, destination, missing); })) {
        fail("writing {} would replace the source; choose another name", destination.string());
      }
    }
  }

  void accept(Verification verdict, std::string_view what_differs) {
    report_.verification = std::move(verdict);
    refuse_if_unproved(report_.verification, source_, report_.output, compile_);
    if (report_.verification.status != Verification::Status::kDiffers) return;
    throw MismatchError(
        format("{} from the source, so nothing was written\n  {}", what_differs, report_.verification.reason));
  }

  const SplitOptions& options_;
  const CompileOptions& compile_;
  // For the checker, which never sees a quantised graph.
  CompileOptions in_floats_;
  const std::vector<Device> devices_;
  const TargetDef& whole_target_;
  Source source_;
  OperatorRegistry registry_;
  std::optional<Checker> checker_;
  std::vector<double> segment_db_;
  bool uses_kernels_ = false;
  SplitReport report_;
};

}  // namespace

SplitReport split(const std::string& model, const SplitOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  SplitOptions plain = options;
  if (!is_quantised(plain)) plain.compile.precision = Precision::kFp32;
  check_split_options(plain);
  check_compile_options(plain.compile, is_quantised(plain) ? target_for(Device::Kind::kHtp) : onnx_target());
  SplitReport report = Splitter(model, plain).run();
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

}  // namespace cleave
