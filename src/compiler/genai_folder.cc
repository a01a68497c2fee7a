#include "compiler/genai_folder.h"

#include <absl/strings/match.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// Calls use(config), and names the file in any error of its syntax or its shape.
template <class Use>
auto with_config(const std::string& folder, const Use& use) {
  // Writing a value out again recurses over its depth.
  constexpr int kDeepest = 64;
  const std::string path = fs::path(folder) / kGenaiConfig;
  const auto check_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepest) fail("{} is nested more than {} deep", path, kDeepest);
    return true;
  };
  try {
    return use(Json::parse(map_file(path).text(), check_depth));
  } catch (const Json::exception& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

void name_library(Json& options, const std::string& library) {
  constexpr const char* kKey = "custom_ops_library";
  for (const Json& providers : options.value("provider_options", Json::array())) {
    for (const auto& provider : providers.items()) {
      if (!absl::EqualsIgnoreCase(provider.key(), "cpu"))
        fail("{} asks for the provider {}, but the kernels are for the CPU; build the model with -e cpu", kGenaiConfig,
             provider.key());
    }
  }
  if (const std::string earlier = options.value(kKey, library); earlier != library)
    fail("{} names the library {} already, and can name only one; compile with --target onnx", kGenaiConfig, earlier);
  options[kKey] = library;
}

void ask_for_provider(Json& options, const std::string& name) {
  Json& providers = options["provider_options"];
  const auto is_named = [&](const Json& provider) { return provider.contains(name); };
  if (std::any_of(providers.begin(), providers.end(), is_named)) return;
  providers = Json::array();
  providers.emplace_back()[name] = Json::object();
}

// The config's text, after a change to the options of each session.
std::string config_with(const std::string& folder, const std::function<void(Json&)>& change) {
  return with_config(folder, [&](Json config) {
    constexpr const char* kOptions = "session_options";
    // A part without options of its own has the decoder's.
    config.at("model").at("decoder").emplace(kOptions, Json::object());
    for (Json& part : config.at("model")) {
      if (part.contains(kOptions)) change(part.at(kOptions));
    }
    return config.dump(4) + "\n";
  });
}

}  // namespace

bool is_genai_folder(const std::string& path) {
  std::error_code unreadable;
  return !path.empty() && fs::exists(fs::path(path) / kGenaiConfig, unreadable);
}

std::string decoder_in(const std::string& folder) {
  const std::string name = with_config(
      folder, [](const Json& config) { return config.at("model").at("decoder").at("filename").get<std::string>(); });
  const fs::path file = fs::path(name).lexically_normal();
  if (file.empty() || file.is_absolute() || *file.begin() == "..")
    fail("the decoder \"{}\" of {} does not lie in that folder", name, folder);
  return file;
}

std::string config_with_library(const std::string& folder, const std::string& library) {
  return config_with(folder, [&](Json& options) { name_library(options, library); });
}

std::string config_with_provider(const std::string& folder, const std::string& provider) {
  return config_with(folder, [&](Json& options) { ask_for_provider(options, provider); });
}

}  // namespace cleave
