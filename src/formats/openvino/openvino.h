// Writes OpenVINO's IR, version 11, and reads as much of one as it takes to run it. Neither needs OpenVINO.
#pragma once

#include <functional>

#include "formats/common/read_result.h"

namespace cleave::openvino_format {

inline constexpr std::string_view kFramework = "OpenVINO";

struct WriteOptions {
  bool compresses_weights = false;
  // The weights of nodes for which this holds are not compressed.
  std::function<bool(const Node&)> keeps_fp32;
  // For rt_info. Keys must be XML names.
  std::vector<std::pair<std::string, std::string>> parameters;
  // Told the share of the weights that has been written.
  std::function<void(double)> progress;
};

// For a model whose nodes are OpenVINO's layers. Returns the XML, and hands the weights to `append` one at a time.
std::string encode(const Model& model, const WriteOptions& options,
                   const std::function<void(std::string_view)>& append);

// Writes such a model to `path` and the .bin beside it.
void write_files(const Model& model, const std::string& path, const WriteOptions& options);
std::string weights_path(const std::string& xml_path);

// The model has the file's inputs, outputs and weights, around one opaque node.
ReadResult read_outline(const std::string& path);

}  // namespace cleave::openvino_format
