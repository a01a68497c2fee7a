// The two spellings of a PyTorch module's path.
#pragma once

#include <string>

namespace cleave {

// "blocks.0.attention" as torch.onnx.export has it in node names: "/blocks.0/attention/".
inline std::string module_path_with_slashes(std::string dotted) {
  for (size_t i = 0; i + 1 < dotted.size(); ++i) {
    if (dotted[i] == '.' && (dotted[i + 1] < '0' || dotted[i + 1] > '9')) dotted[i] = '/';
  }
  return dotted.empty() ? "/" : "/" + dotted + "/";
}

}  // namespace cleave
