#include "runtime/device.h"

#include <charconv>

#include "base/error.h"

namespace cleave {
namespace {

std::optional<int> gpu_index(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  int index = -1;
  const char* end = std::from_chars(name.begin(), name.end(), index).ptr;
  return end == name.end() && index >= 0 ? std::optional(index) : std::nullopt;
}

}  // namespace

std::optional<Device> Device::try_parse(const std::string& name, const Providers& providers) {
  Device device{.kind = Kind::kPlugin, .name = name};
  if (const auto found = providers.find(name); found != providers.end()) device.provider = found->second;
  if (name == "cpu") {
    device.kind = Kind::kCpu;
  } else if (name == kHtpDevice) {
    device.kind = Kind::kHtp;
  } else if (name == kWebGpuDevice) {
    device.kind = Kind::kWebGpu;
  } else if (const std::optional<int> index = gpu_index(name)) {
    device.kind = Kind::kCuda;
    device.index = *index;
  } else if (!device.provider) {
    return std::nullopt;
  }
  return device;
}

Device Device::parse(const std::string& name, const Providers& providers) {
  std::optional<Device> device = try_parse(name, providers);
  if (!device)
    fail_usage("the device is \"{}\", expected cpu, cuda, cuda:N, webgpu, htp or the name of a --provider", name);
  return std::move(*device);
}

}  // namespace cleave
