// `--report` for a split: a picture of the segments, and the reasons for each.
#pragma once

#include "cleave/split.h"
#include "compiler/html.h"

namespace cleave {

html::Page split_page(const std::string& model, const SplitReport& report);

}  // namespace cleave
