// Reads what torch.export.save writes. Nothing is ever unpickled.
#pragma once

#include "formats/common/read_result.h"

namespace cleave::torch_format {

// Weights stay in the archive, mapped. An operator without a lowering is left as an opaque node that is marked as
// unsupported. Throws Error with the cause for anything else that is wrong.
ReadResult read_file(const std::string& path, const std::shared_ptr<const Schemas>& schemas);

}  // namespace cleave::torch_format
