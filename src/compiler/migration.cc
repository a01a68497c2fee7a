#include "cleave/migration.h"

#include <algorithm>
#include <ctime>
#include <filesystem>

#include "base/output.h"
#include "compiler/files.h"
#include "compiler/model_output.h"
#include "compiler/readers.h"
#include "compiler/split/writing.h"
#include "formats/onnx/definitions.h"
#include "formats/onnx/onnx.h"
#include "formats/openvino/openvino.h"
#include "formats/tensorflow/tensorflow.h"
#include "partition/manifest.h"

namespace cleave {
namespace {

using tensorflow_format::GraphSegment;
using tensorflow_format::SplitGraph;

void replace_file(const std::string& path, std::string_view contents) {
  StagedOutput output(path);
  write_text(output.staged_path(), contents);
  output.commit();
}

TranslationRequest request_for(const std::string& model, const SourceOptions& source, const Edits& edits,
                               std::string_view task) {
  if (!tensorflow_format::names_a_model(model)) {
    map_file(model);  // Says so if it is missing.
    fail("{} is for TensorFlow, and {} is not one of its graphs", task, model);
  }
  return {source, edits, onnx_format::schemas(), onnx_format::defined_operators(source.defines)};
}

class SegmentWriter {
 public:
  SegmentWriter(const SplitGraph& graph, const CompileOptions& options, const std::string& manifest)
      : graph_(graph),
        options_(options),
        folder_(folder_of(manifest)),
        stem_(std::filesystem::path(manifest).stem().string()) {}

  std::string write_source() const {
    write_text(format("{}/{}.source.pb", folder_, stem_), graph_.source);
    return stem_ + ".source.pb";
  }

  ManifestSegment write(const GraphSegment& segment, size_t index, const Offload& offload) {
    ManifestSegment entry{.device = segment.is_for_tensorflow ? "tensorflow" : "cpu",
                          .first_node = segment.first_node,
                          .last_node = segment.last_node,
                          .inputs = segment.inputs,
                          .outputs = segment.outputs,
                          .reasons = segment.reasons};
    std::string file = format("{}.s{}.{}", stem_, index, entry.device);
    if (segment.is_for_tensorflow) {
      write_text(folder_ + "/" + (file += ".pb"), segment.graph_def);
      entry.libraries = offload.libraries;
    } else {
      file = compile_segment(segment, file);
      if (file.ends_with(".xml")) entry.data = hashed_file(folder_, openvino_format::weights_path(file));
    }
    entry.model = hashed_file(folder_, file);
    return entry;
  }

  std::vector<CompileReport> take_reports() { return std::move(reports_); }

 private:
  std::string compile_segment(const GraphSegment& segment, const std::string& stem) {
    const TemporaryFolder scratch;
    write_text(scratch.file(stem + ".pb"), segment.graph_def);
    CompileOptions options = options_;
    options.source = {.defines = options_.source.defines};
    options.edits = {.outputs = segment.outputs};
    // OpenVINO needs every input's rank, which only TensorFlow may know.
    const auto unranked =
        std::ranges::find_if(segment.inputs, [&](const std::string& name) { return !graph_.types.at(name).shape; });
    const bool is_ir = unranked == segment.inputs.end();
    std::string file = stem + (is_ir ? ".xml" : ".onnx");
    options.target = is_ir ? Target::kOpenVino : Target::kOnnx;
    if (!is_ir) options.precision = Precision::kFp32;
    options.output = folder_ + "/" + file;
    CompileReport& report = reports_.emplace_back(compile(scratch.file(stem + ".pb"), options));
    report.output = folder_of(options_.output) + "/" + file;
    if (!is_ir)
      report.warnings.push_back(format("{} is ONNX, since OpenVINO would need the rank of \"{}\"", file, *unranked));
    return file;
  }

  const SplitGraph& graph_;
  const CompileOptions& options_;
  std::string folder_;
  std::string stem_;
  std::vector<CompileReport> reports_;
};

}  // namespace

std::vector<TensorInfo> inputs_of(const std::string& model, const SourceOptions& source, const Edits& edits) {
  const ReadResult read = read_model_unchecked(model, source, edits);
  const Graph& graph = read.model->graph();
  std::vector<TensorInfo> inputs;
  for (size_t i = 0; i < graph.input_ports().size(); ++i) {
    const Port& port = graph.input_ports()[i];
    if (!port.default_value) inputs.push_back({port.name, format_as(graph.inputs()[i]->type())});
  }
  return inputs;
}

void complete_collapse_config(const std::string& model, const SourceOptions& source) {
  TranslationRequest request = request_for(model, source, {}, "a file of custom operations");
  replace_file(source.collapse, tensorflow_format::completed_config(model, request));
}

std::string write_tensorboard_graph(const std::string& model, const SourceOptions& source, const std::string& folder) {
  request_for(model, source, {}, "TensorBoard's event file");
  const std::time_t now = std::time(nullptr);
  const std::string events = tensorflow_format::graph_as_events(model, source, static_cast<double>(now));
  create_folder(folder);
  std::string path = format("{}/events.out.tfevents.{}.cleave", folder, now);
  replace_file(path, events);
  return path;
}

std::vector<CompileReport> offload_to_tensorflow(const std::string& model, const Offload& offload,
                                                 const CompileOptions& options) {
  TranslationRequest request = request_for(model, options.source, options.edits, "offloading");
  if (!options.source.collapse.empty() || !options.data.empty())
    fail_usage("a graph that is split for TensorFlow takes neither custom operations nor --data");
  const SplitGraph graph =
      tensorflow_format::split_for_offload(model, request, {offload.unsupported, offload.operators, offload.names});
  if (request.edits != Edits{})
    fail_usage(
        "a graph that is split for TensorFlow takes cuts, shapes and frozen values, but no batch, type, layout or "
        "preprocessing");

  ModelOutput output(options.output, {model});
  SegmentWriter writer(graph, options, output.staged_path());
  Manifest manifest{.source = writer.write_source(), .graph_inputs = graph.inputs, .graph_outputs = graph.outputs};
  for (const GraphSegment& segment : graph.segments)
    manifest.segments.push_back(writer.write(segment, manifest.segments.size(), offload));
  for (const auto& [name, type] : graph.types) manifest.tensors[name] = manifest_tensor(type);
  write_manifest(manifest, output.staged_path());
  output.commit();
  return writer.take_reports();
}

}  // namespace cleave
