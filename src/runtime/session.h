// A model loaded into an engine. This header is free of any runtime's own.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "tensor/tensor.h"

namespace cleave {

using Feed = std::map<std::string, Tensor>;
// Each output's tensors.
using Outputs = std::vector<std::vector<Tensor>>;

class TimeoutError : public Error {
 public:
  using Error::Error;
};

struct HtpSettings {
  // Those of the SM8750.
  int soc_model = 69;
  int arch = 79;
  // 0 for the chip's own.
  int vtcm_mb = 0;
  // Where to write the compiled graph, as an EPContext model.
  std::string context_path;
};

struct SessionOptions {
  Device device;
  HtpSettings htp;
  // For a manifest: the plugins that its devices may name.
  Providers providers;
  // For a manifest: the devices to replace. Without this it runs as one model, on `device`.
  std::optional<std::map<std::string, std::string>> substitutes;
  // ONNX Runtime's own graph optimiser.
  bool optimise = true;
  // Registers our kernel library.
  bool kernels = false;
  // Trades speed for memory: weights stay mapped, and freed tensors go back to the system.
  bool frugal = false;
  // ONNX Runtime keeps a dead tensor's buffer for the next tensor of that shape, however much later it comes.
  bool reuses_buffers = true;
  // Outputs are not copied. Each then holds the session's memory for as long as it lives.
  bool shares_outputs = false;
  // Takes its tensors from a pool that all such sessions share, so that what one frees another can use.
  bool shares_arena = false;
  // 0 for one on each core.
  int threads = 0;
  // A run that takes longer is stopped, and throws TimeoutError. 0 for no limit.
  double seconds_per_run = 0;
  // If set, `finish_profile` is available, and its file's path starts with this.
  std::string profile_prefix;
  // ONNX Runtime's session config entries. They override those that the fields above imply.
  std::map<std::string, std::string> config;
};

// Runs the model as it is written, which is what a reference needs.
inline SessionOptions literal_session() { return {.optimise = false, .frugal = true}; }

class Engine;

class RuntimeSession {
 public:
  explicit RuntimeSession(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}
  // These open an ONNX model in ONNX Runtime. They, and `run`, throw Error with the runtime's message.
  static RuntimeSession open_file(const std::string& path, const SessionOptions& options);
  static RuntimeSession open_bytes(std::string_view model, const SessionOptions& options);
  // Why the model's nodes, types or shapes are refused; empty if they are not. A missing kernel is no fault.
  static std::string fault_in_graph(std::string_view model);
  RuntimeSession(RuntimeSession&&) noexcept = default;

  const std::vector<std::string>& output_names() const;
  // One result for each output. A sequence gives its tensors, and an empty optional none. Safe from several threads.
  Outputs run_values(const Feed& feed) const;
  // For models whose outputs are all tensors.
  std::vector<Tensor> run(const Feed& feed) const;
  // Each tensor under a name of its own: a sequence's as NAME.0, NAME.1, and a map's as NAME.keys and NAME.values.
  std::vector<std::pair<std::string, Tensor>> run_named(const Feed& feed) const;
  // For timing: copies the inputs to the device once. Each call runs the model to its end, and leaves the outputs
  // there.
  std::function<void()> bind(const Feed& feed) const;
  // Returns the path of the JSON trace.
  std::string finish_profile();

 private:
  std::shared_ptr<Engine> engine_;
};

// Throws Error if this ONNX Runtime lacks the provider.
void require_device(const Device& device);

// Throws EnvironmentError if the kernel library is missing, or cannot be registered.
void require_kernels();

// Opens ONNX Runtime, once, and returns its version. Throws EnvironmentError if it is missing or too old.
std::string onnxruntime_version();
std::vector<std::string> execution_providers();

}  // namespace cleave
