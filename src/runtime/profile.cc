#include "runtime/profile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"
#include "base/output.h"

namespace cleave {
namespace {

constexpr std::string_view kNodeEnding = "_kernel_time";

// ONNX Runtime copies names into its trace as they are, and those need not be UTF-8.
nlohmann::json read_events(const std::string& path) {
  std::string text(map_file(path).text());
  std::ranges::replace_if(text, [](unsigned char byte) { return byte >= 0x80; }, '?');
  nlohmann::json events = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!events.is_array()) fail("ONNX Runtime's profile is not valid JSON");
  return events;
}

// An event that names no provider counts as the CPU's.
bool is_on_the_cpu(const nlohmann::json& event) {
  constexpr const char* kCpu = "CPUExecutionProvider";
  return !event.contains("args") || event["args"].value("provider", kCpu) == kCpu;
}

}  // namespace

void write_trace(const std::vector<std::pair<std::string, double>>& operators, const std::string& path) {
  nlohmann::json events;
  for (const auto& [name, milliseconds] : operators) {
    nlohmann::json& event = events.emplace_back();
    event["name"] = "node_kernel_time";
    event["dur"] = 1000 * milliseconds;
    event["args"]["op_name"] = name;
  }
  events.emplace_back()["name"] = "model_run";
  FileWriter file(path);
  file.write(events.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
  file.finish();
}

std::map<std::string, OperatorTotal> last_run_by_operator(const std::string& trace_path) {
  std::map<std::string, OperatorTotal> finished;
  std::map<std::string, OperatorTotal> current;
  const nlohmann::json events = read_events(trace_path);
  const bool has_device = !std::ranges::all_of(events, is_on_the_cpu);
  for (const nlohmann::json& event : events) {
    const std::string name = event.value("name", "");
    // A run's own event follows those of its nodes.
    if (name == "model_run") finished = std::exchange(current, {});
    if (!name.ends_with(kNodeEnding) || !event.contains("args")) continue;
    std::string op = event["args"].value("op_name", "?");
    if (op == "If" || op == "Loop" || op == "Scan") continue;  // Their bodies' nodes are counted.
    if (has_device && is_on_the_cpu(event)) op += " on the CPU";
    ++current[op].calls;
    current[op].milliseconds += event.value("dur", 0.0) / 1000;
  }
  return finished;
}

std::vector<std::set<std::string>> nodes_of_each_run(const std::string& trace_path) {
  std::vector<std::set<std::string>> runs(1);
  for (const nlohmann::json& event : read_events(trace_path)) {
    const std::string name = event.value("name", "");
    if (name == "model_run") runs.emplace_back();
    if (name.ends_with(kNodeEnding)) runs.back().insert(name.substr(0, name.size() - kNodeEnding.size()));
  }
  if (runs.back().empty()) runs.pop_back();
  return runs;
}

}  // namespace cleave
