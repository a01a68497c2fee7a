// The options that shaped a result, as the IR's rt_info records them.
#pragma once

#include "cleave/compile.h"

namespace cleave::openvino {

// Folders are left out, so that the same model gives the same bytes wherever it lies. Throws UsageError for a note
// whose key XML cannot hold.
std::vector<std::pair<std::string, std::string>> conversion_parameters(const std::string& source,
                                                                       const CompileOptions& options);

}  // namespace cleave::openvino
