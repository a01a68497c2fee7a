// The command line, parsed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cleave/run.h"
#include "cleave/split.h"

namespace cleave::cli {

struct Arguments {
  std::string command;
  std::vector<std::string> models;
  std::string output;
  CompileOptions compile;
  // Its `run` serves every command that runs a model.
  BenchOptions bench;
  // All but its `compile`.
  SplitOptions split;
  std::optional<double> tolerance;
  bool json = false;
  bool quiet = false;
  bool only_kernels = false;
  bool only_rules = false;

  SplitOptions split_options() const {
    SplitOptions options = split;
    options.compile = compile;
    return options;
  }
};

// The first word is the program's name. Empty if it has printed the help or the version. Throws UsageError.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& words);

}  // namespace cleave::cli
