// Reads the trace that a profiled session writes.
#pragma once

#include <map>
#include <string>

namespace cleave {

struct OperatorTotal {
  int64_t calls = 0;
  double milliseconds = 0;
};

// By operator name, over the trace's last run.
std::map<std::string, OperatorTotal> last_run_by_operator(const std::string& trace_path);

}  // namespace cleave
