// Runs results on the WebGPU provider itself, to verify them.
#pragma once

#include "runtime/session.h"

namespace cleave::webgpu {

RuntimeSession open_on_provider(const std::string& path, const SessionOptions& options);
// Empty if the plugin is installed, and computes on this machine.
std::string why_provider_is_not_run();

}  // namespace cleave::webgpu
