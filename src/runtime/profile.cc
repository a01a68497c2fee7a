#include "runtime/profile.h"

#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"
#include "base/output.h"

namespace cleave {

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
  file.write(events.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  file.finish();
}

std::map<std::string, OperatorTotal> last_run_by_operator(const std::string& trace_path) {
  const Bytes file = map_file(trace_path);
  const auto events = nlohmann::json::parse(file.text(), nullptr, /*allow_exceptions=*/false);
  if (!events.is_array()) fail("ONNX Runtime's profile is not valid JSON");
  std::map<std::string, OperatorTotal> finished;
  std::map<std::string, OperatorTotal> current;
  for (const nlohmann::json& event : events) {
    const std::string name = event.value("name", "");
    // A run's own event follows those of its nodes.
    if (name == "model_run") finished = std::exchange(current, {});
    if (!name.ends_with("_kernel_time") || !event.contains("args")) continue;
    const std::string op = event["args"].value("op_name", "?");
    if (op == "If" || op == "Loop" || op == "Scan") continue;  // Their bodies' nodes are counted.
    ++current[op].calls;
    current[op].milliseconds += event.value("dur", 0.0) / 1000;
  }
  return finished;
}

}  // namespace cleave
