// The trace that a profiled session writes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace cleave {

struct OperatorTotal {
  int64_t calls = 0;
  double milliseconds = 0;
};

// For another runtime: a trace of one run, from each operator's name and milliseconds.
void write_trace(const std::vector<std::pair<std::string, double>>& operators, const std::string& path);

// By operator name, over the trace's last run. Beside another device, the CPU's nodes are named "Concat on the CPU".
std::map<std::string, OperatorTotal> last_run_by_operator(const std::string& trace_path);

// For each run, the names of the nodes that ran.
std::vector<std::set<std::string>> nodes_of_each_run(const std::string& trace_path);

}  // namespace cleave
