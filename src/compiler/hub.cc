#include "compiler/hub.h"

#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"
#include "base/os/process.h"
#include "base/output.h"
#include "compiler/files.h"
#include "runtime/libraries.h"

namespace cleave {
namespace {

constexpr std::string_view kHubScheme = "hf:";

// The request and the answer pass through a file, since a repository may have more names than fit a command line.
nlohmann::json ask_hub(const std::string& name, const nlohmann::json& files) {
  const TemporaryFolder scratch;
  const std::string exchange = scratch.file("hub.json");
  write_text(exchange, files.dump());
  const std::string fault =
      os::run_child({python_path(), fetch_script_path(), name.substr(kHubScheme.size()), exchange},
                    std::numeric_limits<double>::infinity());
  if (!fault.empty()) fail("fetching {} {}", name, fault);
  return nlohmann::json::parse(map_file(exchange).text());
}

}  // namespace

bool names_hub_model(const std::string& name) {
  std::error_code unreadable;
  return name.starts_with(kHubScheme) && !std::filesystem::exists(name, unreadable);
}

std::string hub_repository(const std::string& name) { return name.substr(0, name.find('@')).substr(kHubScheme.size()); }

std::vector<std::string> list_hub_files(const std::string& name) { return ask_hub(name, nullptr); }

std::string fetch_hub_files(const std::string& name, const std::vector<std::string>& files) {
  return ask_hub(name, files);
}

}  // namespace cleave
