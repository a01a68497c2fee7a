// Lists what a model can be compiled for.
#pragma once

#include <string>
#include <vector>

#include "cleave/compile.h"

namespace cleave {

struct PrecisionInfo {
  Precision precision;
  // As --precision takes it.
  std::string name;
  // What it means for this target, in a few words.
  std::string summary;
};

struct TargetInfo {
  Target target;
  // As --target takes it.
  std::string name;
  std::string summary;
  // Those that it accepts. The first is the default.
  std::vector<PrecisionInfo> precisions;
};

// The first is the default.
CLEAVE_API std::vector<TargetInfo> targets();

}  // namespace cleave
