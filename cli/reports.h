// Each command's result, for people (text.cc) and for programs (json.cc).
#pragma once

#include <string>
#include <vector>

#include "cleave/compile.h"
#include "cleave/inspect.h"
#include "cleave/run.h"
#include "cleave/split.h"

namespace cleave::cli {

std::string as_text(const CompileReport& report);
std::string as_text(const std::vector<CompileReport>& reports);
std::string as_text(const SplitReport& report);
std::string as_text(const Verification& verification);
std::string as_text(const BenchReport& report);
std::string as_text(const std::vector<ModelInfo>& models);
std::string as_text(const std::vector<TensorInfo>& outputs);
std::string as_text(const std::vector<RuleInfo>& rules);
std::string as_text(const SystemInfo& info);
// Only what --explain and --print-after asked for.
std::string requested_details(const CompileReport& report);
std::string requested_details(const SplitReport& report);
// How many layers are narrow, and why the others are not.
std::string precision_lines(const Quantisation& quantisation);
std::string verdict_line(const Verification& verification);

std::string as_json(const CompileReport& report);
std::string as_json(const std::vector<CompileReport>& reports);
std::string as_json(const SplitReport& report);
std::string as_json(const Verification& verification);
std::string as_json(const BenchReport& report);
std::string as_json(const std::vector<ModelInfo>& models);
std::string as_json(const std::vector<TensorInfo>& outputs);
std::string as_json(const std::vector<RuleInfo>& rules);
std::string as_json(const SystemInfo& info);

}  // namespace cleave::cli
