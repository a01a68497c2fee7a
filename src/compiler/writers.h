// The one place that picks a writer for a compiled model.
#pragma once

#include "cleave/compile.h"
#include "ir/model.h"

namespace cleave {

// OpenVINO IR if the path ends in .xml, and otherwise ONNX. The model is of no further use after the first.
// `data_file` names the file for an ONNX model's weights, in place of PATH.data.
void write_model(Model& model, const std::string& path, const std::string& source, const CompileOptions& options,
                 const std::function<void(double)>& progress = nullptr, const std::string& data_file = "");

bool names_an_ir(const std::string& path);

// The ending of a file that can be run here to check this target: ".xml" only if OpenVINO is installed.
std::string runnable_ending(Target target);

// Tells whether the name of a node, or of any that it stands for, matches a pattern. Null if there are none.
std::function<bool(const Node&)> matches_any(const std::vector<std::string>& patterns);

}  // namespace cleave
