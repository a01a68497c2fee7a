// Where a model runs. A device's name is parsed here and nowhere else.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace cleave {

inline constexpr std::string_view kHtpDevice = "htp";
inline constexpr std::string_view kWebGpuDevice = "webgpu";

// ONNX Runtime provider plugins by device name, each as "LIBRARY,option=value,...".
using Providers = std::map<std::string, std::string>;

struct Device {
  enum class Kind : uint8_t { kCpu, kCuda, kHtp, kWebGpu, kPlugin };

  // Takes "cpu", "cuda", "cuda:N", "webgpu", "htp" or a name among `providers`, and throws UsageError for any other.
  static Device parse(const std::string& name, const Providers& providers = {});
  // Empty where `parse` would throw.
  static std::optional<Device> try_parse(const std::string& name, const Providers& providers = {});
  static Device htp() { return {Kind::kHtp, std::string(kHtpDevice)}; }

  bool is(Kind other) const { return kind == other; }
  bool is_cpu() const { return is(Kind::kCpu); }

  Kind kind = Kind::kCpu;
  // As the user wrote it. Manifests and messages use this.
  std::string name = "cpu";
  // Which GPU.
  int index = 0;
  // The user's plugin of this name. It takes the place of a built-in provider.
  std::optional<std::string> provider;
};

}  // namespace cleave
