// Tells what a file is by its contents: a model that we read, or something that is often mistaken for one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace cleave {

enum class FileKind : uint8_t {
  kUnknown,
  kOnnx,
  kManifest,
  kOpenVinoIr,
  kTorchArchive,
  kTorchPickle,
  kMxnetGraph,
  kMxnetParams,
  // TensorFlow's.
  kGraphDef,
  kGraphDefText,
  kMetaGraph,
  kMetaGraphText,
  kSavedModel,
  kSavedModelText,
  kCheckpointState,
  kCheckpointTable,
  // These are recognised only to explain why they cannot be read.
  kEmpty,
  kGitLfsPointer,
  kKerasArchive,
  kHdf5,
  kTensorFlowLite,
  kOrt,
  kGguf,
  kSafetensors,
  kPickle,
  kNumpyArray,
  kZip,
  kDamagedZip,
  kGzip,
  kUtf16,
  kMarkup,
  kOtherJson,
  kDamagedJson,
  kText,
};

// A file that is damaged after its start is still recognised, so that its reader can say what is wrong.
FileKind kind_of(const Bytes& contents);
// kUnknown if there is no regular file at `path`.
FileKind kind_of_file(const std::string& path);

// To follow "it is": "a GGUF file".
std::string describe(const Bytes& contents);

// Unlike kind_of, it never looks beyond the first bytes, so it suits a file of raw weights.
bool is_git_lfs_pointer(const Bytes& contents);

inline bool is_manifest(const std::string& path) { return kind_of_file(path) == FileKind::kManifest; }

}  // namespace cleave
