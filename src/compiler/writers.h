// Writes a compiled model in its target's format.
#pragma once

#include "targets/target.h"

namespace cleave {

// For a model that lower_for_file has seen.
void write_model(Model& model, const TargetDef& target, const std::string& path, const std::string& source,
                 const CompileOptions& options, const std::function<void(double)>& progress = nullptr,
                 const onnx_format::DataFileLayout& data_file = {});

// Writes any graph that is in ONNX's terms, after spelling out the nodes that its opset lacks.
void write_as_onnx(Model& model, const std::string& path);

// The first target whose format a file of this name would have. A name that no format claims is an ONNX file's.
const TargetDef& target_implied_by(const std::string& path);

bool names_an_ir(const std::string& path);

// Tells whether the name of a node, or of any that it stands for, matches a pattern. Null if there are none.
std::function<bool(const Node&)> matches_any(const std::vector<std::string>& patterns);

}  // namespace cleave
