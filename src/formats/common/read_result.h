// What every reader returns.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/model.h"

namespace cleave {

// An opaque node of this domain is written as it stands, for an extension of the runtime to run.
inline constexpr std::string_view kExtensionDomain = "extension";

struct ReadResult {
  std::unique_ptr<Model> model;
  // The model file, then its data files.
  std::vector<std::string> files;
  // The file's own operators, Constants aside: one entry for each node, those of subgraphs included.
  std::vector<std::string> operators;
  // The framework that the model was translated from. Empty for ONNX, which a runtime can run as it stands.
  std::string framework;
  // What the translation cannot carry over.
  std::vector<std::string> warnings;
};

}  // namespace cleave
