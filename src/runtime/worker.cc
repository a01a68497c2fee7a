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

// The worker's command line. kFolder has the files of kSamples samples, which may be none.
enum Argument : uint8_t { kProgram, kRuntime, kModel, kSocModel, kArch, kVtcm, kContext, kFolder, kSamples, kCount };

std::string inputs_file(std::string_view folder, size_t sample) { return format("{}/inputs{}.npz", folder, sample); }
std::string outputs_file(std::string_view folder, size_t sample) { return format("{}/outputs{}.npz", folder, sample); }

void run_worker(const std::string& model_path, const HtpSettings& htp, const std::string& folder, size_t samples,
                double seconds) {
  std::vector<std::string> command(kCount);
  command[kModel] = model_path;
  command[kSocModel] = std::to_string(htp.soc_model);
  command[kArch] = std::to_string(htp.arch);
  command[kVtcm] = std::to_string(htp.vtcm_mb);
  command[kContext] = htp.context_path;
  command[kFolder] = folder;
  command[kSamples] = std::to_string(samples);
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
  for (int sample = 0; sample < number_in(arguments[kSamples]); ++sample) {
    const NamedTensors inputs = read_npz(inputs_file(arguments[kFolder], sample));
    write_npz(session.run_named({inputs.begin(), inputs.end()}), outputs_file(arguments[kFolder], sample));
  }
}

}  // namespace

std::vector<Feed> run_in_worker(const std::string& model_path, const HtpSettings& htp, const std::vector<Feed>& samples,
                                double seconds) {
  const TemporaryFolder scratch;
  for (size_t i = 0; i < samples.size(); ++i)
    write_npz({samples[i].begin(), samples[i].end()}, inputs_file(scratch.path(), i));
  run_worker(model_path, htp, scratch.path(), samples.size(), seconds);
  std::vector<Feed> results;
  for (size_t i = 0; i < samples.size(); ++i) {
    const NamedTensors outputs = read_npz(outputs_file(scratch.path(), i));
    results.emplace_back(outputs.begin(), outputs.end());
  }
  return results;
}

void compile_in_worker(const std::string& model_path, const HtpSettings& htp, double seconds) {
  run_worker(model_path, htp, "", 0, seconds);
}

void worker_main(std::span<char*> arguments) {
  os::child_main([&] { work(arguments); });
}

}  // namespace cleave
