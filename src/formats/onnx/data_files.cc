#include "formats/onnx/data_files.h"

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <fstream>

#include "base/bytes.h"
#include "base/error.h"
#include "formats/onnx/wire.h"

namespace cleave::onnx_format {

DataFiles data_files_of(const std::string& path) {
  // The path may be any file in a folder, so only one that starts as a model does is mapped.
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable) || std::ifstream(path).get() != kIrVersionTag) return {};
  onnx::ModelProto model;
  try {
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
