// Devices whose ONNX Runtime providers are plugins: the HTP, WebGPU, and any that the user names.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/session.h"

namespace cleave {

struct Plugin {
  std::string library;
  std::map<std::string, std::string> options;
  // For the session itself.
  std::map<std::string, std::string> settings;
};

// Empty for a device that is not a plugin's. Throws Error if the library is missing.
std::optional<Plugin> plugin_for(const SessionOptions& options);

// $CLEAVE_QNN_LIB, else the library of the Python package onnxruntime-qnn, beside ONNX Runtime's. Empty if there is
// none.
std::string htp_plugin_path();
// The same for $CLEAVE_WEBGPU_LIB and onnxruntime-ep-webgpu.
std::string webgpu_plugin_path();

}  // namespace cleave
