#include "compiler/split/writing.h"

#include <filesystem>

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "base/output.h"
#include "compiler/split/simulator.h"
#include "formats/onnx/onnx.h"
#include "runtime/plugins.h"

namespace cleave {
namespace {

std::vector<std::string> names_of(const Values& values, Manifest& manifest) {
  std::vector<std::string> names;
  for (const Value* value : values)
    manifest.tensors[names.emplace_back(value->label())] = manifest_tensor(value->type());
  return names;
}

// "cuda0" for "cuda:0"
std::string for_file_name(std::string device) {
  std::erase_if(device, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return device;
}

}  // namespace

ManifestTensor manifest_tensor(const Type& type) {
  ManifestTensor tensor{std::string(format_as(type.dtype))};
  if (!type.shape) return tensor;
  tensor.shape.emplace();
  for (const Dim size : *type.shape) tensor.shape->push_back(size.has_unknown_since(0) ? "?" : format_as(size));
  return tensor;
}

Manifest write_segments(const Workload& workload, const Plan& plan, const std::string& manifest_path,
                        const SplitOptions& options, const LowerSegment& lower) {
  const std::string folder = folder_of(manifest_path);
  const std::string name = file_name_of(manifest_path);
  const std::string stem = name.substr(0, name.rfind('.'));
  const Graph& graph = workload.model().graph();
  Manifest manifest{.source = stem + ".source.onnx"};
  manifest.graph_inputs = names_of(graph.inputs(), manifest);
  manifest.graph_outputs = names_of(graph.outputs(), manifest);

  // The source has the segments' nodes in their order. One that prepares a weight counts for the first that needs it.
  Segment whole{.inputs = graph.inputs(), .outputs = graph.outputs()};
  std::unordered_set<const Node*> listed;
  for (const Segment& segment : plan.segments) {
    const std::string prefix = format("{}.s{}.{}", stem, manifest.segments.size(), for_file_name(segment.device));
    const std::string path = format("{}/{}.onnx", folder, prefix);
    if (options.compile.progress) options.compile.progress("writing " + file_name_of(path), -1);
    const std::unique_ptr<Model> model = extract(workload, segment);
    lower(*model, segment.device);
    onnx_format::write_file(*model, path);

    ManifestSegment entry{.model = hashed_file(folder, prefix + ".onnx"),
                          .device = segment.device,
                          .first_node = std::ssize(whole.nodes),
                          .inputs = names_of(segment.inputs, manifest),
                          .outputs = names_of(segment.outputs, manifest),
                          .once = segment.once,
                          .reasons = segment.reasons};
    std::ranges::copy_if(segment.nodes, std::back_inserter(whole.nodes),
                         [&](const Node* node) { return listed.insert(node).second; });
    entry.last_node = std::ssize(whole.nodes) - 1;
    if (std::filesystem::exists(path + ".data")) entry.data = hashed_file(folder, prefix + ".onnx.data");
    if (options.contexts && segment.device == kHtpDevice) {
      write_context(path, format("{}/{}.ctx.onnx", folder, prefix), segment.work, options);
      entry.context = hashed_file(folder, prefix + ".ctx.onnx");
    }
    manifest.segments.push_back(std::move(entry));
  }
  onnx_format::write_file(*extract(workload, whole), folder + "/" + manifest.source);
  return manifest;
}

}  // namespace cleave
