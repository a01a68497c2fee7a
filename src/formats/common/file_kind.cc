#include "formats/common/file_kind.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/text_file.h"
#include "base/zip.h"
#include "formats/common/names.h"
#include "formats/common/wire.h"

namespace cleave {
namespace {

using namespace std::string_view_literals;
using enum FileKind;
using Json = nlohmann::json;

struct Signature {
  size_t offset;
  std::string_view bytes;
  FileKind kind;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\x12\x01\0\0\0\0\0\0"sv, kMxnetParams},
    {0, "\x1F\x8B", kGzip},
    {0, "\x89HDF", kHdf5},
    {0, "\x93NUMPY", kNumpyArray},
    {0, "GGUF", kGguf},
    {4, "TFL3", kTensorFlowLite},
    {4, "ORTM", kOrt},
    {7, "\0{\""sv, kSafetensors},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\xFF\xFE", kUtf16},
    {0, "\xFE\xFF", kUtf16},
});

// torch.save began its files with this pickled number before it used zip archives.
constexpr std::string_view kTorchPickleMagic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
constexpr std::string_view kTableEnding = "\x57\xFB\x80\x8B\x24\x75\x47\xDB";
// Every protobuf library writes fields in order, so an ONNX model starts with the tag of its IR version.
constexpr char kIrVersionTag = 0x08;

FileKind kind_of_zip(const Bytes& contents) try {
  const ZipReader archive(contents);
  for (const std::string& entry : archive.names()) {
    const std::string name = entry.substr(entry.find('/') + 1);  // PyTorch puts everything in one folder.
    if (is_among(name, "archive_format data.pkl serialized_exported_program.json")) return kTorchArchive;
    if (name.starts_with("model.weights.")) return kKerasArchive;
  }
  return kZip;
} catch (const Error&) {
  return kDamagedZip;
}

// By the keys of the outermost object.
FileKind kind_of_json(std::string_view text) {
  std::optional<FileKind> kind;
  const auto watch_keys = [&](int depth, Json::parse_event_t event, const Json& key) {
    if (depth != 1 || event != Json::parse_event_t::key) return depth == 0;
    if (key == "segments") kind = kManifest;
    if (key == "nodes" && !kind) kind = kMxnetGraph;
    return false;  // The value is not kept.
  };
  const bool is_damaged = Json::parse(text, watch_keys, /*allow_exceptions=*/false).is_discarded();
  return kind.value_or(is_damaged ? kDamagedJson : kOtherJson);
}

std::string json_error(std::string_view text) {
  try {
    return Json::parse(text).is_discarded() ? "it does not parse" : "";
  } catch (const Json::exception& error) {
    const std::string message = error.what();
    return message.substr(message.find(' ') + 1);  // After the library's name for the error.
  }
}

// Protobuf's text form, by its first field.
std::optional<FileKind> kind_of_text_message(std::string_view text) {
  while (text.starts_with('#'))
    text = absl::StripLeadingAsciiWhitespace(text.substr(std::min(text.find('\n'), text.size())));
  const std::string_view field = text.substr(0, text.find_first_of(" \t\r\n:{<"));
  if (is_among(field, "node versions library")) return kGraphDefText;
  if (is_among(field, "meta_info_def graph_def")) return kMetaGraphText;
  if (is_among(field, "saved_model_schema_version meta_graphs")) return kSavedModelText;
  if (is_among(field, "model_checkpoint_path all_model_checkpoint_paths")) return kCheckpointState;
  return std::nullopt;
}

// Steps into the next field, if it has this number and is length-delimited. Gives its length.
std::optional<uint64_t> enter_field(WireReader& reader, int number) {
  if (!reader.rest().starts_with(field_header(number, 0).front())) return std::nullopt;
  reader.take_bytes(1);
  return reader.take_varint();
}

// A NodeDef starts with its name, and then its operator's.
bool starts_as_node(std::string_view message) try {
  WireReader reader(message);
  const auto name_size = enter_field(reader, 1);
  if (!name_size) return false;
  reader.take_bytes(*name_size);
  if (!enter_field(reader, 2)) return false;
  const char letter = reader.take_bytes(1).front();
  return absl::ascii_isalpha(letter) || letter == '_';
} catch (const Error&) {
  return false;
}

// A GraphDef has its nodes in field 1. It is field 2 of a MetaGraphDef, which is field 2 of a SavedModel.
std::optional<FileKind> kind_of_binary_message(std::string_view message) try {
  for (const FileKind kind : {kGraphDef, kMetaGraph, kSavedModel}) {
    // By its first bytes alone, so that a graph that is cut short is still recognised.
    if (WireReader start(message); enter_field(start, 1) && starts_as_node(start.rest())) return kind;
    // Writers may put the fields in any order.
    std::string_view inner;
    for (WireReader reader(message); !reader.is_done();) {
      const WireField field = reader.take_field();
      if (field.is_delimited && field.number == 1 && starts_as_node(field.payload)) return kind;
      if (field.is_delimited && field.number == 2) inner = field.payload;
    }
    message = inner;
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

bool starts_as_text(std::string_view contents) {
  return std::ranges::none_of(contents.substr(0, 256),
                              [](char letter) { return absl::ascii_iscntrl(letter) && !absl::ascii_isspace(letter); });
}

}  // namespace

FileKind kind_of(const Bytes& contents) {
  const std::string_view bytes = contents.text();
  if (bytes.empty()) return kEmpty;
  if (is_git_lfs_pointer(contents)) return kGitLfsPointer;
  if (bytes.starts_with("PK\3\4")) return kind_of_zip(contents);
  if (bytes.ends_with(kTableEnding)) return kCheckpointTable;
  if (bytes.substr(0, 32).find(kTorchPickleMagic) != std::string_view::npos) return kTorchPickle;
  for (const Signature& signature : kSignatures) {
    if (bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.bytes)) return signature.kind;
  }
  // Before text, since a binary graph starts with a newline, and then a length that may be any character.
  if (const auto kind = kind_of_binary_message(bytes)) return *kind;
  if (bytes.front() == kIrVersionTag) return kOnnx;

  const std::string_view text = absl::StripLeadingAsciiWhitespace(without_byte_order_mark(bytes));
  if (text.starts_with('{')) return kind_of_json(text);
  if (text.starts_with('<'))
    return text.substr(0, 1024).find("<net ") != std::string_view::npos ? kOpenVinoIr : kMarkup;
  return kind_of_text_message(text).value_or(starts_as_text(bytes) ? kText : kUnknown);
}

FileKind kind_of_file(const std::string& path) {
  std::error_code missing;
  return std::filesystem::is_regular_file(path, missing) ? kind_of(map_file(path)) : kUnknown;
}

bool is_git_lfs_pointer(const Bytes& contents) { return contents.text().starts_with("version https://git-lfs"); }

std::string describe(const Bytes& contents) {
  // clang-format off
  switch (kind_of(contents)) {
    case kOnnx: return "an ONNX model";
    case kManifest: return "the manifest of a split model";
    case kOpenVinoIr: return "OpenVINO IR";
    case kTorchArchive: case kTorchPickle: return "a PyTorch file";
    case kMxnetGraph: return "an MXNet graph";
    case kMxnetParams: return "a file of MXNet's weights";
    case kGraphDef: case kGraphDefText: case kMetaGraph: case kMetaGraphText: case kSavedModel: case kSavedModelText:
      return "a TensorFlow graph";
    case kCheckpointState: case kCheckpointTable: return "part of a TensorFlow checkpoint";
    case kEmpty: return "empty";
    case kGitLfsPointer: return "a Git LFS pointer; fetch the real file with `git lfs pull`";
    case kKerasArchive: return "a .keras archive";
    case kHdf5: return "an HDF5 file, such as Keras saves";
    case kTensorFlowLite: return "a TensorFlow Lite model";
    case kOrt: return "in ONNX Runtime's own .ort format";
    case kGguf: return "a GGUF file";
    case kSafetensors: return "a safetensors file, which holds weights but no graph";
    case kPickle: return "a Python pickle";
    case kNumpyArray: return "a NumPy array";
    case kZip: return "a zip archive, such as NumPy saves";
    case kDamagedZip: return "a zip archive that is truncated or damaged";
    case kGzip: return "compressed with gzip";
    case kUtf16: return "text in UTF-16; save it as UTF-8";
    case kMarkup: return "an HTML or XML page (did a download fail?)";
    case kOtherJson: return "JSON, but neither a manifest (with \"segments\") nor an MXNet graph (with \"nodes\")";
    case kDamagedJson: return "JSON with a mistake: " + json_error(contents.text());
    case kText: return format("text that starts with {:?}", contents.text().substr(0, 24));
    case kUnknown: break;
  }
  // clang-format on
  return "in no format that cleave knows";
}

}  // namespace cleave
