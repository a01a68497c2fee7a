// An IR loaded into OpenVINO, through its C library. That is opened with dlopen, so cleave neither links nor needs it.
#pragma once

#include "runtime/session.h"

namespace cleave {

// Empty if OpenVINO can be used, and otherwise why not.
std::string why_no_openvino();

// It computes in float32 on the CPU. `outputs` are the model's, with their element types, in order.
RuntimeSession open_in_openvino(const std::string& path, const std::vector<std::pair<std::string, DType>>& outputs,
                                const SessionOptions& options);

}  // namespace cleave
