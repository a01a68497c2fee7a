#include "cleave/inspect.h"

#include <algorithm>
#include <set>

#include "cleave/version.h"
#include "compiler/folder_contents.h"
#include "compiler/readers.h"
#include "compiler/running.h"
#include "ops/queries.h"
#include "passes/edits.h"
#include "runtime/libraries.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

void count_flops(const Graph& graph, ModelInfo& info) {
  std::set<std::string> batch_names;
  for (const FreeAxis& axis : free_axes(graph)) {
    if (axis.is_batch) batch_names.insert(axis.name);
  }
  for (const FreeAxis& axis : free_axes(graph)) {
    const bool is_listed = batch_names.contains(axis.name) || std::ranges::count(info.free_dims, axis.name) > 0;
    if (!is_listed && !axis.name.starts_with('#')) info.free_dims.push_back(axis.name);
  }
  std::vector<Dim> batches;
  for (const Value* input : graph.inputs()) {
    if (input->has_shape() && input->rank() > 1) batches.push_back(input->dim(0));
  }
  const auto batch_as_one = [&](Dim symbol) { return std::ranges::count(batches, symbol) > 0 ? Dim(1) : symbol; };
  for_each_node(graph, [&](const Node& node) {
    const bool is_unknown = node.has(kOpaque) && node.op().infer == nullptr && node.op().flops == nullptr;
    if (is_unknown) info.flops_are_complete = false;
    if (node.op().flops == nullptr) return;
    const bool is_sized = have_shapes(node.inputs()) && node.output()->has_shape() && &node.graph() == &graph;
    const auto flops = is_sized ? node.op().flops(node).substitute(batch_as_one).constant() : std::nullopt;
    info.flops += static_cast<double>(flops.value_or(0));
    info.flops_are_complete &= flops.has_value();
  });
}

}  // namespace

std::vector<TensorInfo> describe(const std::vector<Port>& ports, const Values& values) {
  std::vector<TensorInfo> infos;
  for (size_t i = 0; i < ports.size(); ++i) infos.push_back({ports[i].name, format_as(values[i]->type())});
  return infos;
}

ModelInfo inspect(const std::string& model, const std::map<std::string, int64_t>& dims, const SourceOptions& source) {
  const ReadResult file = read_model_as_stored(model_file_of(model), source);
  apply_edits(*file.model, {.dims = dims});
  const Graph& graph = file.model->graph();
  ModelInfo info{.model = model,
                 .producer = file.model->metadata.producer,
                 .size = size_of(file),
                 .inputs = describe(graph.input_ports(), graph.inputs()),
                 .outputs = describe(graph.output_ports(), graph.outputs())};
  for (const Value* constant : constants_of(graph)) {
    if (!constant->type().contents) info.parameters += constant->constant()->count();
  }
  count_flops(graph, info);
  return info;
}

SystemInfo system_info() {
  return {.version = kVersion,
          .onnxruntime_version = onnxruntime_version(),
          .onnxruntime_path = onnxruntime_library_path(),
          .devices = execution_providers(),
          .kernels_path = kernel_library_path(),
          .instruction_set = kernel_instruction_set()};
}

std::string kernels_path() { return kernel_library_path(); }

void abandon_unfinished_output() { abandon_temporary_folders(); }

}  // namespace cleave
