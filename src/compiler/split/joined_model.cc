#include "compiler/split/joined_model.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/output.h"
#include "compiler/files.h"
#include "compiler/pipeline.h"
#include "ir/builder.h"
#include "partition/manifest.h"

namespace cleave {
namespace {

using Pool = std::map<std::string, Value*>;

Type type_in(const ManifestTensor& tensor) {
  Type type{dtype_from_name(tensor.type).value_or(DType::kUnknown)};
  if (!tensor.shape) return type;
  type.shape.emplace();
  for (const std::string& text : *tensor.shape) {
    int64_t size = -1;
    const bool is_number =
        std::from_chars(text.data(), text.data() + text.size(), size).ptr == text.data() + text.size();
    type.shape->push_back(is_number || text == "?" ? (size >= 0 ? Dim(size) : Dim::unknown()) : Dim::symbol(text));
  }
  return type;
}

// As the first segment that reads it has it, since a manifest need not say.
Type input_type(const std::string& name, const Manifest& manifest, const std::vector<ReadResult>& parts) {
  for (const ReadResult& part : parts) {
    const Graph& graph = part.model->graph();
    for (size_t i = 0; i < graph.input_ports().size(); ++i) {
      if (graph.input_ports()[i].name == name) return graph.inputs()[i]->type();
    }
  }
  const auto found = manifest.tensors.find(name);
  if (found == manifest.tensors.end())
    fail("no segment reads the input \"{}\", and the manifest has no type for it", name);
  return type_in(found->second);
}

void append(const ManifestSegment& segment, const Graph& part, Graph& whole, Pool& pool) {
  GraphBuilder builder(whole);
  Values arguments;
  for (const Port& port : part.input_ports()) {
    const bool is_listed = std::ranges::count(segment.inputs, port.name) > 0;
    if (!is_listed && !port.default_value) {
      fail("{} takes \"{}\", which the manifest does not list among its inputs", segment.model.file, port.name);
    }
    arguments.push_back(is_listed ? pool.at(port.name) : builder.constant(*port.default_value));
  }
  const Values results = builder.inline_graph(part, arguments);
  for (const std::string& name : segment.outputs) {
    const auto found = std::ranges::find(part.output_ports(), name, &Port::name);
    if (found == part.output_ports().end())
      fail("{} does not give \"{}\", as the manifest says", segment.model.file, name);
    pool[name] = results[found - part.output_ports().begin()];
  }
}

}  // namespace

ReadResult read_joined_model(const std::string& manifest_path, const onnx_format::ReadOptions& options) {
  const Manifest manifest = read_manifest(manifest_path);
  ReadResult whole{.model = std::make_unique<Model>(kOldestWritableOpset, onnx_format::schemas()),
                   .files = {manifest_path}};
  Model& model = *whole.model;
  std::vector<ReadResult> parts;
  for (const ManifestSegment& segment : manifest.segments) {
    if (!has_extension(segment.model.file, ".onnx")) {
      fail("{} is not ONNX, so only cleave.Session, in Python, can run this manifest", segment.model.file);
    }
    const std::string path = checked_path(folder_of(manifest_path), segment.model);
    const ReadResult& part = parts.emplace_back(onnx_format::read_file(path, options));
    model.opset = std::max(model.opset, part.model->opset);
    model.domains.insert(part.model->domains.begin(), part.model->domains.end());
    whole.files.insert(whole.files.end(), part.files.begin(), part.files.end());
    whole.operators.insert(whole.operators.end(), part.operators.begin(), part.operators.end());
  }
  Pool pool;
  for (const std::string& name : manifest.graph_inputs) {
    pool[name] = model.graph().add_input({name}, input_type(name, manifest, parts));
  }
  for (size_t i = 0; i < parts.size(); ++i) append(manifest.segments[i], parts[i].model->graph(), model.graph(), pool);
  for (const std::string& name : manifest.graph_outputs) model.graph().add_output({name}, pool.at(name));
  model.graph().remove_dead_nodes();
  return whole;
}

}  // namespace cleave
