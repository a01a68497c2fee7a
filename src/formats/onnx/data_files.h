// What ties an ONNX file to the files that hold its weights.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace cleave::onnx_format {

inline constexpr std::string_view kProducer = "cleave";

// A data file of ours ends with a checksum of its weights, and each tensor that lies in it has the same checksum. So a
// reader can tell another model's file without reading all of it.
inline constexpr std::string_view kChecksumPrefix = "cleave-xxh3:";

struct DataFiles {
  bool is_written_by_cleave = false;
  // Relative to the model's folder. The files need not exist.
  std::set<std::string> names;
};

// Those of the main graph's weights. Empty for any path that is not a readable ONNX file.
DataFiles data_files_of(const std::string& path);

}  // namespace cleave::onnx_format
