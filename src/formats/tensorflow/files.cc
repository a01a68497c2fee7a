#include "formats/tensorflow/files.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/output.h"
#include "base/strings.h"
#include "base/text_file.h"
#include "formats/common/names.h"
#include "formats/tensorflow/table.h"
#include "formats/tensorflow/tensorflow.h"
#include "formats/tensorflow/text_format.h"

namespace cleave::tensorflow_format {
namespace {

namespace fs = std::filesystem;

bool is_file(const std::string& path) {
  std::error_code missing;
  return fs::is_regular_file(path, missing);
}

// The message that a text holds, going by its first field. Empty if it is none of TensorFlow's.
std::string_view text_message_name(std::string_view text) {
  text = without_byte_order_mark(text);
  const auto skip_to = [&](size_t position) { text.remove_prefix(std::min(position, text.size())); };
  for (skip_to(text.find_first_not_of(" \t\r\n")); text.starts_with('#'); skip_to(text.find_first_not_of(" \t\r\n"))) {
    skip_to(text.find('\n'));
  }
  const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n:{<"));
  if (is_among(word, "node versions library")) return "GraphDef";
  if (is_among(word, "meta_info_def graph_def")) return "MetaGraphDef";
  if (is_among(word, "saved_model_schema_version meta_graphs")) return "SavedModel";
  return is_among(word, "model_checkpoint_path all_model_checkpoint_paths") ? "CheckpointState" : "";
}

// Steps to the payload of the next field, if that has this number and is length-delimited. Gives its length.
std::optional<uint64_t> enter_field(std::string_view& rest, int number) {
  if (!rest.starts_with(static_cast<char>((number << 3) | 2))) return std::nullopt;
  rest.remove_prefix(1);
  try {
    return take_varint(rest);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Whether a message starts with a node: a name, and then an operator's name.
bool starts_with_node(std::string_view rest) {
  const auto name_size = enter_field(rest, 1) ? enter_field(rest, 1) : std::nullopt;
  if (!name_size || *name_size > rest.size()) return false;
  rest.remove_prefix(*name_size);
  return enter_field(rest, 2) && !rest.empty() &&
         (std::isalpha(static_cast<unsigned char>(rest.front())) != 0 || rest.front() == '_');
}

// A graph is field 2 of a MetaGraph, which is field 2 of a SavedModel. Writers put fields in any order.
std::string_view binary_message_name(Bytes contents) {
  for (const char* name : {"GraphDef", "MetaGraphDef", "SavedModel"}) {
    // By its first bytes too, so that a graph that is cut short is still recognised.
    if (starts_with_node(contents.text())) return name;
    try {
      const Message message(contents);
      if (starts_with_node(bytes_field(1, message.bytes(1).text().substr(0, 4096)))) return name;
      contents = message.bytes(2);
    } catch (const Error&) {
      break;
    }
  }
  return "";
}

std::string_view message_name(const Bytes& contents) {
  const std::string_view as_text = text_message_name(contents.text());
  return as_text.empty() ? binary_message_name(contents) : as_text;
}

Message parse_file(const Bytes& file) {
  const std::string_view as_text = text_message_name(file.text());
  return Message(as_text.empty() ? file : text_to_wire(without_byte_order_mark(file.text()), as_text));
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
  if (!is_file(state) || text_message_name(map_file(state).text()) != "CheckpointState") return "";
  // The path inside is often that of another machine.
  const std::string prefix = folder_of(state) + "/" + file_name_of(parse_file(map_file(state)).text(1));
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
  if (is_file(path)) {
    if (is_named_like_a_graph(path)) return path;
    const std::string_view name = message_name(map_file(path));
    if (!name.empty() && name != "CheckpointState" && !is_table(map_file(path).text())) return path;
  }
  const std::string prefix = checkpoint_prefix(path);
  if (!prefix.empty() && is_file(prefix + ".meta")) return prefix + ".meta";
  fail(
      "{} is a TensorFlow checkpoint, which holds weights but no graph. Give the graph (.pb, .pbtxt or .meta) with "
      "--checkpoint {}, or load the weights in Python and export a SavedModel",
      path, prefix.empty() ? path : prefix);
}

Message choose_meta_graph(const Message& saved_model, const std::vector<std::string>& tags) {
  const std::vector<Message> all = saved_model.messages(2);
  if (all.size() == 1 && tags.empty()) return all.front();
  std::vector<std::string> wanted = tags.empty() ? std::vector<std::string>{"serve"} : tags;
  std::ranges::sort(wanted);
  std::vector<std::string> offered;
  for (const Message& meta_graph : all) {
    std::vector<std::string> own = meta_graph.message(1).texts(4);
    std::ranges::sort(own);
    if (own == wanted) return meta_graph;
    offered.push_back("--tags " + join(own, ","));
  }
  fail("it has no graph with the tags {}; it offers {}", join(wanted, ","), join(offered, " or "));
}

std::vector<SignatureTensor> signature_tensors(const Message& signature, int field) {
  std::vector<SignatureTensor> tensors;
  for (const auto& [key, bytes] : signature.map(field)) {
    const Message info(bytes);
    if (!info.has(1)) fail("\"{}\" of its signature is a sparse or composite tensor, which is not supported", key);
    const auto shape = info.has(3) ? read_shape(info.message(3)) : std::nullopt;
    tensors.push_back({key, info.text(1), {dtype_from_tensorflow(info.integer(2)), shape}});
  }
  return tensors;
}

void choose_signature(const Message& meta_graph, const std::string& wanted, SavedGraph& saved) {
  auto signatures = meta_graph.map(5);
  std::erase_if(signatures, [](const auto& entry) { return entry.first.starts_with("__saved_model_"); });
  if (signatures.empty() && wanted.empty()) return;
  auto found = signatures.find(wanted.empty() ? "serving_default" : wanted);
  if (wanted.empty() && signatures.size() == 1) found = signatures.begin();
  if (found == signatures.end()) {
    fail("it has no signature \"{}\"; choose one with --signature: {}", wanted.empty() ? "serving_default" : wanted,
         signatures.empty() ? "it has none" : join(signatures, ", ", [](const auto& entry) { return entry.first; }));
  }
  saved.inputs = signature_tensors(Message(found->second), 1);
  saved.outputs = signature_tensors(Message(found->second), 2);
}

void read_graph_file(const Bytes& contents, const SourceOptions& options, SavedGraph& saved) {
  const std::string_view kind = message_name(contents);
  if (kind.empty()) fail("it is damaged or cut short, or holds no graph");
  if (kind != "SavedModel" && !options.tags.empty()) fail("only a SavedModel has --tags");
  Message message = parse_file(contents);
  if (kind == "SavedModel") message = choose_meta_graph(message, options.tags);
  if (kind == "GraphDef") {
    if (!options.signature.empty()) fail("a plain graph has no --signature");
  } else {
    choose_signature(message, options.signature, saved);
    saved.restore_node = message.message(3).text(3);
    message = message.message(2);
  }
  saved.graph = std::make_unique<GraphDef>(message);
  if (saved.graph->nodes().empty()) fail("its graph has no nodes");
}

}  // namespace

bool recognises(const std::string& path) {
  if (is_file(path + "/saved_model.pb") || is_file(path + "/saved_model.pbtxt")) return true;
  if (!is_file(path)) return !checkpoint_prefix(path).empty();
  const Bytes contents = map_file(path);
  const bool is_shard = path.find(".data-") != std::string::npos && !checkpoint_prefix(path).empty();
  return is_shard || is_named_like_a_graph(path) || is_table(contents.text()) || !message_name(contents).empty();
}

SavedGraph load_graph(const std::string& path, const SourceOptions& options) {
  SavedGraph saved{.files = {graph_file(path)}};
  const std::string file = saved.files.front();
  const Bytes contents = map_file(file);
  try {
    read_graph_file(contents, options, saved);
  } catch (const Error& error) {
    fail("cannot read {} as a TensorFlow model: {}", file, error.what());
  }

  std::string prefix;
  if (!options.checkpoint.empty()) {
    prefix = checkpoint_prefix(options.checkpoint);
    if (prefix.empty() && is_file(options.checkpoint) && is_table(map_file(options.checkpoint).text())) {
      fail("{} is a checkpoint in the single-file format of TensorFlow 0.11; save it again with a later version",
           options.checkpoint);
    }
    if (prefix.empty()) fail("there is no checkpoint at {0}: {0}.index does not exist", options.checkpoint);
  } else if (message_name(contents) != "GraphDef") {
    prefix = checkpoint_prefix(file);
    if (prefix.empty()) prefix = checkpoint_prefix(folder_of(file));
  }
  if (prefix.empty()) return saved;
  const std::vector<std::string>& data = saved.checkpoint.emplace(prefix).files();
  saved.files.insert(saved.files.end(), data.begin(), data.end());
  return saved;
}

}  // namespace cleave::tensorflow_format
