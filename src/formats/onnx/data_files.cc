#include "formats/onnx/data_files.h"

#include <onnx/onnx_pb.h>

#include <filesystem>

#include "base/bytes.h"
#include "base/error.h"
#include "formats/common/file_kind.h"
#include "formats/onnx/inline_weights.h"

namespace cleave::onnx_format {

DataFiles data_files_of(const std::string& path) {
  onnx::ModelProto model;
  try {
    if (kind_of_file(path) != FileKind::kOnnx) return {};
    if (!model.ParseFromString(without_weights(map_file(path).text()))) return {};
  } catch (const Error&) {
    return {};
  }
  DataFiles files{.is_written_by_cleave = model.producer_name() == kProducer};
  for (const onnx::TensorProto& tensor : model.graph().initializer()) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") files.names.insert(std::filesystem::path(entry.value()).lexically_normal());
    }
  }
  return files;
}

}  // namespace cleave::onnx_format
