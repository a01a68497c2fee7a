#include "formats/tensorflow/files.h"

#include <algorithm>
#include <filesystem>

#include "base/output.h"
#include "base/strings.h"
#include "formats/common/file_kind.h"
#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {
namespace {

namespace fs = std::filesystem;

bool is_file(const std::string& path) {
  std::error_code missing;
  return fs::is_regular_file(path, missing);
}

bool is_saved_model(FileKind kind) { return kind == FileKind::kSavedModel || kind == FileKind::kSavedModelText; }
bool is_meta_graph(FileKind kind) { return kind == FileKind::kMetaGraph || kind == FileKind::kMetaGraphText; }
bool is_plain_graph(FileKind kind) { return kind == FileKind::kGraphDef || kind == FileKind::kGraphDefText; }
bool holds_a_graph(FileKind kind) { return is_saved_model(kind) || is_meta_graph(kind) || is_plain_graph(kind); }

template <class Message>
std::shared_ptr<const Message> parse(const Bytes& contents, bool is_text) {
  auto message = std::make_shared<Message>();
  if (is_text) {
    parse_text(contents.text(), *message);
  } else {
    parse_binary(contents, *message);
  }
  return message;
}

// What a user may give for a checkpoint: its prefix, any of its files, or its folder. Empty if there is none.
std::string checkpoint_prefix(const std::string& path) {
  if (is_file(path + ".index")) return path;
  for (const char* ending : {".index", ".meta", ".data-"}) {
    const std::string prefix = path.substr(0, path.rfind(ending));
    if (is_file(prefix + ".index")) return prefix;
  }
  if (is_file(path + "/variables/variables.index")) return path + "/variables/variables";
  const std::string state = is_file(path) ? path : path + "/checkpoint";
  if (kind_of_file(state) != FileKind::kCheckpointState) return "";
  // The path inside is often that of another machine.
  const auto latest = parse<proto::CheckpointState>(map_file(state), /*is_text=*/true);
  const std::string prefix = folder_of(state) + "/" + file_name_of(latest->model_checkpoint_path());
  return is_file(prefix + ".index") ? prefix : "";
}

// These names are TensorFlow's alone, which tells what a damaged file was meant to be.
bool is_named_like_a_graph(const std::string& path) {
  return path.ends_with(".meta") || file_name_of(path) == "saved_model.pb";
}

// The file that holds the graph, given a SavedModel's folder or a checkpoint beside its MetaGraph.
std::string graph_file(const std::string& path) {
  for (const char* name : {"/saved_model.pb", "/saved_model.pbtxt"}) {
    if (is_file(path + name)) return path + name;
  }
  if (is_file(path) && (is_named_like_a_graph(path) || holds_a_graph(kind_of_file(path)))) return path;
  const std::string prefix = checkpoint_prefix(path);
  if (!prefix.empty() && is_file(prefix + ".meta")) return prefix + ".meta";
  fail(
      "{} is a TensorFlow checkpoint, which holds weights but no graph. Give the graph (.pb, .pbtxt or .meta) with "
      "--checkpoint {}, or load the weights in Python and export a SavedModel",
      path, prefix.empty() ? path : prefix);
}

const proto::MetaGraphDef& choose_meta_graph(const proto::SavedModel& model, const std::vector<std::string>& tags) {
  if (model.meta_graphs_size() == 1 && tags.empty()) return model.meta_graphs(0);
  std::vector<std::string> wanted = tags.empty() ? std::vector<std::string>{"serve"} : tags;
  std::ranges::sort(wanted);
  std::vector<std::string> offered;
  for (const proto::MetaGraphDef& meta_graph : model.meta_graphs()) {
    std::vector<std::string> own(meta_graph.meta_info_def().tags().begin(), meta_graph.meta_info_def().tags().end());
    std::ranges::sort(own);
    if (own == wanted) return meta_graph;
    offered.push_back("--tags " + join(own, ","));
  }
  fail("it has no graph with the tags {}; it offers {}", join(wanted, ","), join(offered, " or "));
}

std::vector<SignatureTensor> signature_tensors(
    const google::protobuf::RepeatedPtrField<proto::SignatureDef::Entry>& entries) {
  std::map<std::string, const proto::SignatureDef::TensorInfo*> sorted;
  for (const auto& entry : entries) sorted[entry.key()] = &entry.value();
  std::vector<SignatureTensor> tensors;
  for (const auto& [key, info] : sorted) {
    if (!info->has_name()) fail("\"{}\" of its signature is a sparse or composite tensor, which is not supported", key);
    const auto shape = info->has_tensor_shape() ? read_shape(info->tensor_shape()) : std::nullopt;
    tensors.push_back({key, info->name(), {read_dtype(info->dtype()), shape}});
  }
  return tensors;
}

void choose_signature(const proto::MetaGraphDef& meta_graph, const std::string& wanted, SavedGraph& saved) {
  std::map<std::string, const proto::SignatureDef*> signatures;
  for (const auto& entry : meta_graph.signature_def()) {
    if (!entry.key().starts_with("__saved_model_")) signatures[entry.key()] = &entry.value();
  }
  if (signatures.empty() && wanted.empty()) return;
  auto found = signatures.find(wanted.empty() ? "serving_default" : wanted);
  if (wanted.empty() && signatures.size() == 1) found = signatures.begin();
  if (found == signatures.end()) {
    fail("it has no signature \"{}\"; choose one with --signature: {}", wanted.empty() ? "serving_default" : wanted,
         signatures.empty() ? "it has none" : join(signatures, ", ", [](const auto& entry) { return entry.first; }));
  }
  saved.inputs = signature_tensors(found->second->inputs());
  saved.outputs = signature_tensors(found->second->outputs());
}

std::shared_ptr<const proto::MetaGraphDef> read_meta_graph(const Bytes& contents, FileKind kind,
                                                           const std::vector<std::string>& tags) {
  if (is_meta_graph(kind)) return parse<proto::MetaGraphDef>(contents, kind == FileKind::kMetaGraphText);
  const auto model = parse<proto::SavedModel>(contents, kind == FileKind::kSavedModelText);
  return {model, &choose_meta_graph(*model, tags)};
}

void read_graph_file(const Bytes& contents, FileKind kind, const SourceOptions& options, SavedGraph& saved) {
  if (!holds_a_graph(kind)) fail("it is damaged or cut short, or holds no graph");
  if (!is_saved_model(kind) && !options.tags.empty()) fail("only a SavedModel has --tags");
  if (is_plain_graph(kind)) {
    if (!options.signature.empty()) fail("a plain graph has no --signature");
    saved.graph = std::make_unique<GraphDef>(parse<proto::GraphDef>(contents, kind == FileKind::kGraphDefText));
  } else {
    const auto meta_graph = read_meta_graph(contents, kind, options.tags);
    choose_signature(*meta_graph, options.signature, saved);
    saved.restore_node = meta_graph->saver_def().restore_op_name();
    saved.graph =
        std::make_unique<GraphDef>(std::shared_ptr<const proto::GraphDef>(meta_graph, &meta_graph->graph_def()));
  }
  if (saved.graph->nodes().empty()) fail("its graph has no nodes");
}

}  // namespace

bool names_a_model(const std::string& path) {
  if (is_file(path + "/saved_model.pb") || is_file(path + "/saved_model.pbtxt")) return true;
  if (!is_file(path)) return !checkpoint_prefix(path).empty();
  const FileKind kind = kind_of_file(path);
  const bool is_shard = path.find(".data-") != std::string::npos && !checkpoint_prefix(path).empty();
  const bool is_checkpoint = is_shard || kind == FileKind::kCheckpointTable || kind == FileKind::kCheckpointState;
  return is_checkpoint || holds_a_graph(kind) || is_named_like_a_graph(path);
}

SavedGraph load_graph(const std::string& path, const SourceOptions& options) {
  SavedGraph saved{.files = {graph_file(path)}};
  const std::string file = saved.files.front();
  const Bytes contents = map_file(file);
  const FileKind kind = kind_of(contents);
  try {
    read_graph_file(contents, kind, options, saved);
  } catch (const Error& error) {
    fail("cannot read {} as a TensorFlow model: {}", file, error.what());
  }

  std::string prefix;
  if (!options.checkpoint.empty()) {
    prefix = checkpoint_prefix(options.checkpoint);
    if (prefix.empty() && kind_of_file(options.checkpoint) == FileKind::kCheckpointTable) {
      fail("{} is a checkpoint in the single-file format of TensorFlow 0.11; save it again with a later version",
           options.checkpoint);
    }
    if (prefix.empty()) fail("there is no checkpoint at {0}: {0}.index does not exist", options.checkpoint);
  } else if (!is_plain_graph(kind)) {
    prefix = checkpoint_prefix(file);
    if (prefix.empty()) prefix = checkpoint_prefix(folder_of(file));
  }
  if (prefix.empty()) return saved;
  const std::vector<std::string>& data = saved.checkpoint.emplace(prefix).files();
  saved.files.insert(saved.files.end(), data.begin(), data.end());
  return saved;
}

}  // namespace cleave::tensorflow_format
