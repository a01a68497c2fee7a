#include "targets/webgpu/provider.h"

#include "formats/onnx/onnx.h"
#include "runtime/plugins.h"
#include "text/text.h"

namespace cleave::webgpu {
namespace {

SessionOptions on_the_provider(SessionOptions options) {
  options.device = Device::parse(std::string(kWebGpuDevice));
  return options;
}

// The plugin may find a GPU that has no driver, which would otherwise pass for a fault of the result.
std::string why_nothing_runs() try {
  constexpr int kOpset = 18;
  const auto model = parse_model("g (f32[1] x) => (y) { y = Neg(x) }", kOpset, onnx_format::schemas()).model;
  // Never destroyed: the provider drops its device and its compiled shaders with its last session.
  static const auto* const session =
      new RuntimeSession(RuntimeSession::open_bytes(onnx_format::write_bytes(*model), on_the_provider({})));
  const Tensor negated = session->run({{"x", Tensor::filled(DType::kF32, {1}, 1)}}).front();
  return negated.to_doubles().front() == -1 ? "" : "its adapter computes nothing";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

RuntimeSession open_on_provider(const std::string& path, const SessionOptions& options) {
  return RuntimeSession::open_file(path, on_the_provider(options));
}

std::string why_provider_is_not_run() {
  if (webgpu_plugin_path().empty()) return "it was not run on WebGPU, since onnxruntime-ep-webgpu is not installed";
  static const std::string obstacle = why_nothing_runs();
  return obstacle.empty() ? "" : format("it was not run on WebGPU ({})", obstacle);
}

}  // namespace cleave::webgpu
