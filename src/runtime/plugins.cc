#include "runtime/plugins.h"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/output.h"
#include "runtime/libraries.h"

namespace cleave {
namespace {

std::mutex output_mutex;

// Empty if it does not exist. ONNX Runtime would look for a relative path beside itself.
std::string absolute_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(::realpath(path.c_str(), nullptr), std::free);
  return resolved != nullptr ? resolved.get() : "";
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

Plugin named_plugin(const std::string& name, std::string_view text) {
  const std::string library(text.substr(0, text.find(',')));
  Plugin plugin{absolute_path(library)};
  if (plugin.library.empty()) fail("the device {} is missing: there is no {}", name, library);
  for (text.remove_prefix(library.size()); !text.empty();) {
    const std::string_view option = text.substr(1, text.find(',', 1) - 1);
    const size_t equals = option.find('=');
    if (equals == std::string_view::npos) fail_usage("a provider's option is KEY=VALUE, not \"{}\"", option);
    plugin.options.emplace(option.substr(0, equals), option.substr(equals + 1));
    text.remove_prefix(option.size() + 1);
  }
  return plugin;
}

}  // namespace

std::optional<Plugin> plugin_for(const SessionOptions& options) {
  const Device& device = options.device;
  if (device.provider) return named_plugin(device.name, *device.provider);
  return device.is(Device::Kind::kHtp) ? std::optional(htp_plugin(options.htp)) : std::nullopt;
}

std::string htp_plugin_path() {
  if (const char* chosen = std::getenv("CLEAVE_QNN_LIB"); chosen != nullptr && *chosen != '\0')
    return absolute_path(chosen);
  return absolute_path(folder_of(onnxruntime_library_path()) +
                       "/../../onnxruntime_qnn/libonnxruntime_providers_qnn.so");
}

SilencedOutput::SilencedOutput() {
  output_mutex.lock();
  std::fflush(stdout);
  saved_ = ::dup(STDOUT_FILENO);
  ::dup2(Descriptor(::open("/dev/null", O_WRONLY)).get(), STDOUT_FILENO);
}

SilencedOutput::~SilencedOutput() {
  std::fflush(stdout);
  ::dup2(Descriptor(saved_).get(), STDOUT_FILENO);
  output_mutex.unlock();
}

}  // namespace cleave
