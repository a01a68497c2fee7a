// What `cleave mo` needs besides `compile`, to do the rest of what Model Optimizer did.
#pragma once

#include <string>
#include <vector>

#include "cleave/compile.h"
#include "cleave/inspect.h"

namespace cleave {

// The inputs that remain after these cuts, whether or not the model can be translated yet.
CLEAVE_API std::vector<TensorInfo> inputs_of(const std::string& model, const SourceOptions& source, const Edits& edits);

// Fills in the inputs and outputs of each entry of `source.collapse`, and writes that file again.
CLEAVE_API void complete_collapse_config(const std::string& model, const SourceOptions& source);

// Writes a TensorFlow model's graph into the folder as an event file for TensorBoard, and returns its path.
CLEAVE_API std::string write_tensorboard_graph(const std::string& model, const SourceOptions& source,
                                               const std::string& folder);

// The nodes of a TensorFlow graph that TensorFlow itself is to run.
struct Offload {
  bool unsupported = false;
  // Regular expressions, matched at the start of an operator's name or a node's.
  std::vector<std::string> operators;
  std::vector<std::string> names;
  // The libraries of custom operators that TensorFlow must load first.
  std::vector<std::string> libraries;
};

// Writes the manifest `options.output`, those nodes as GraphDef segments, and the rest as IR. Reports on the latter.
CLEAVE_API std::vector<CompileReport> offload_to_tensorflow(const std::string& model, const Offload& offload,
                                                            const CompileOptions& options);

}  // namespace cleave
