// `cleave mo`: Model Optimizer's flags as those of `cleave compile`.
#pragma once

#include <optional>

#include "arguments.h"
#include "cleave/migration.h"
#include "mo_flags.h"

namespace cleave::cli {

struct MoPlan {
  // The equal command, as a shell would take it, and parsed.
  std::string command_line;
  Arguments arguments;
  // Of the flags that did less than they used to.
  Words notes;

  std::string output_folder;
  std::string tensorboard_folder;
  // Instead of converting.
  bool completes_config = false;
  std::optional<Offload> offload;
};

// It reads the model if it must know the inputs' names.
MoPlan plan_mo(const Words& words);

}  // namespace cleave::cli
