#include "runtime/plugins.h"

#include <absl/strings/str_split.h>

#include <filesystem>

#include "base/error.h"
#include "base/os/process.h"
#include "base/output.h"
#include "runtime/libraries.h"

namespace cleave {
namespace {

// Empty if it does not exist. ONNX Runtime would look for a relative path beside itself.
std::string absolute_path(const std::string& path) {
  std::error_code missing;
  return std::filesystem::canonical(path, missing);
}

Plugin htp_plugin(const HtpSettings& htp) {
  Plugin plugin{
      htp_plugin_path(),
      {{"backend_type", "htp"}, {"soc_model", std::to_string(htp.soc_model)}, {"htp_arch", std::to_string(htp.arch)}},
      // Otherwise a refused node, or a backend that does not load, quietly runs on the CPU.
      {{"session.disable_cpu_ep_fallback", "1"}}};
  if (plugin.library.empty()) {
    fail(
        "the device htp is missing: install onnxruntime-qnn, or set CLEAVE_QNN_LIB to libonnxruntime_providers_qnn.so");
  }
  if (htp.vtcm_mb > 0) plugin.options["vtcm_mb"] = std::to_string(htp.vtcm_mb);
  if (!htp.context_path.empty()) {
    plugin.settings.insert(
        {{"ep.context_enable", "1"}, {"ep.context_embed_mode", "1"}, {"ep.context_file_path", htp.context_path}});
  }
  return plugin;
}

Plugin webgpu_plugin() {
  Plugin plugin{webgpu_plugin_path()};
  if (plugin.library.empty()) {
    fail(
        "the device webgpu is missing: install onnxruntime-ep-webgpu, or set CLEAVE_WEBGPU_LIB to "
        "libonnxruntime_providers_webgpu.so");
  }
  return plugin;
}

// The library that the variable names, or else that of a Python package beside ONNX Runtime's.
std::string installed_library(const char* variable, const std::string& in_packages) {
  if (const std::string chosen = os::environment_variable(variable); !chosen.empty()) return absolute_path(chosen);
  return absolute_path(folder_of(onnxruntime_library_path()) + "/../../" + in_packages);
}

Plugin named_plugin(const std::string& name, std::string_view text) {
  const std::vector<std::string> words = absl::StrSplit(text, ',');
  Plugin plugin{absolute_path(words.front())};
  if (plugin.library.empty()) fail("the device {} is missing: there is no {}", name, words.front());
  for (const std::string& option : std::span(words).subspan(1)) {
    const size_t equals = option.find('=');
    if (equals == std::string::npos) fail_usage("a provider's option is KEY=VALUE, not \"{}\"", option);
    plugin.options.emplace(option.substr(0, equals), option.substr(equals + 1));
  }
  return plugin;
}

}  // namespace

std::optional<Plugin> plugin_for(const SessionOptions& options) {
  const Device& device = options.device;
  if (device.provider) return named_plugin(device.name, *device.provider);
  if (device.is(Device::Kind::kWebGpu)) return webgpu_plugin();
  return device.is(Device::Kind::kHtp) ? std::optional(htp_plugin(options.htp)) : std::nullopt;
}

std::string htp_plugin_path() {
  return installed_library("CLEAVE_QNN_LIB", "onnxruntime_qnn/libonnxruntime_providers_qnn.so");
}

std::string webgpu_plugin_path() {
  return installed_library("CLEAVE_WEBGPU_LIB", "onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so");
}

}  // namespace cleave
