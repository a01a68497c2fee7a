// The readers that make the user's cuts before they translate.
#pragma once

#include <optional>

#include "formats/common/read_result.h"
#include "formats/common/translation.h"

namespace cleave {

// Empty if the file is of no such framework. Throws Error with advice for those of their formats that we cannot read.
std::optional<ReadResult> translate_if_recognised(const std::string& path, TranslationRequest& request);

}  // namespace cleave
