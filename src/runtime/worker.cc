#include "runtime/worker.h"

#include <absl/strings/numbers.h>

#include "base/error.h"
#include "base/os/process.h"
#include "base/output.h"
#include "runtime/environment.h"
#include "runtime/libraries.h"
#include "tensor/npy.h"

namespace cleave {
namespace {

// The worker's command line. Without kInputs it only opens the model.
enum Argument : uint8_t { kProgram, kRuntime, kModel, kSocModel, kArch, kVtcm, kContext, kInputs, kOutputs, kCount };

void run_worker(const std::string& model_path, const HtpSettings& htp, const std::string& inputs_path,
                const std::string& outputs_path, double seconds) {
  std::vector<std::string> command(kCount);
  command[kModel] = model_path;
  command[kSocModel] = std::to_string(htp.soc_model);
  command[kArch] = std::to_string(htp.arch);
  command[kVtcm] = std::to_string(htp.vtcm_mb);
  command[kContext] = htp.context_path;
  command[kInputs] = inputs_path;
  command[kOutputs] = outputs_path;
  std::string failure;
  try {
    command[kProgram] = worker_path();
    // The host may have found ONNX Runtime on a search path of its own, which the worker does not have.
    command[kRuntime] = open_onnxruntime_library().path();
    failure = os::run_child(command, seconds);
  } catch (const Error& error) {
    throw EnvironmentError(error.what());
  }
  if (!failure.empty()) throw Error(failure);
}

int number_in(const char* argument) {
  int number = 0;
  if (!absl::SimpleAtoi(argument, &number)) fail("\"{}\" is not a number", argument);
  return number;
}

void work(std::span<char*> arguments) {
  if (arguments.size() != kCount) fail("cleave-worker is not of the same version as the library that started it");
  os::set_environment_variable("CLEAVE_ORT_LIB", arguments[kRuntime], /*replace=*/true);
  const HtpSettings htp{.soc_model = number_in(arguments[kSocModel]),
                        .arch = number_in(arguments[kArch]),
                        .vtcm_mb = number_in(arguments[kVtcm]),
                        .context_path = arguments[kContext]};
  const RuntimeSession session =
      RuntimeSession::open_file(arguments[kModel], {.device = Device::htp(), .htp = htp, .threads = 1});
  if (*arguments[kInputs] == '\0') return;
  const NamedTensors inputs = read_npz(arguments[kInputs]);
  write_npz(session.run_named({inputs.begin(), inputs.end()}), arguments[kOutputs]);
}

}  // namespace

Feed run_in_worker(const std::string& model_path, const HtpSettings& htp, const Feed& inputs, double seconds) {
  const TemporaryFolder scratch;
  write_npz({inputs.begin(), inputs.end()}, scratch.file("inputs.npz"));
  run_worker(model_path, htp, scratch.file("inputs.npz"), scratch.file("outputs.npz"), seconds);
  const NamedTensors outputs = read_npz(scratch.file("outputs.npz"));
  return {outputs.begin(), outputs.end()};
}

void compile_in_worker(const std::string& model_path, const HtpSettings& htp, double seconds) {
  run_worker(model_path, htp, "", "", seconds);
}

void worker_main(std::span<char*> arguments) {
  os::child_main([&] { work(arguments); });
}

}  // namespace cleave
