// The `openvino` target: OpenVINO's IR, version 11.
#pragma once

#include "targets/target.h"

namespace cleave {

const TargetDef& openvino_target();

// Loads an IR into OpenVINO, whoever wrote it.
RuntimeSession open_ir(const std::string& path, const SessionOptions& options);

}  // namespace cleave
