#include "runtime/libraries.h"

#include <filesystem>

#include "base/error.h"
#include "base/os/process.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

// This code is in lib/libcleave.so, or in a test program in bin/.
fs::path installation() { return fs::path(os::own_binary_path()).parent_path().parent_path(); }

template <class Answer>
Answer ask_kernel_library(const char* name) {
  const std::string path = kernel_library_path();
  try {
    const auto function = os::SharedLibrary(path).find<Answer()>(name);
    if (function == nullptr) fail("{} is some other library", path);
    return function();
  } catch (const Error& error) {
    fail("cannot open the kernel library: {}", error.what());
  }
}

}  // namespace

std::string kernel_library_path() {
  const fs::path path = installation() / "lib" / "libcleave_ops.so";
  if (!fs::exists(path)) fail("the kernel library is missing: there is no {}", path.string());
  return path.string();
}

std::string kernel_instruction_set() { return ask_kernel_library<const char*>("cleave_instruction_set"); }

bool kernels_pair_products() { return ask_kernel_library<bool>("cleave_pairs_products"); }

std::string onnxruntime_library_path() {
  if (std::string chosen = os::environment_variable("CLEAVE_ORT_LIB"); !chosen.empty()) return chosen;
  std::error_code missing;
  const fs::path linked = fs::canonical(installation() / "lib" / "onnxruntime" / "libonnxruntime.so", missing);
  return missing ? "libonnxruntime.so.1" : linked.string();
}

os::SharedLibrary open_onnxruntime_library() try {
  os::set_environment_variable("ORT_DISABLE_TELEMETRY", "1", /*replace=*/false);
  return os::SharedLibrary(onnxruntime_library_path());
} catch (const Error& error) {
  fail("cannot open ONNX Runtime ({}); set CLEAVE_ORT_LIB to its libonnxruntime.so", error.what());
}

std::string openvino_library_path() {
  constexpr const char* kName = "libopenvino_c.so";
  if (std::string chosen = os::environment_variable("CLEAVE_OPENVINO_LIB"); !chosen.empty()) return chosen;
  const fs::path folder = fs::path(onnxruntime_library_path()).parent_path() / "../../openvino/libs";
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (entry.path().filename().string().starts_with(kName)) return entry.path();
  }
  return kName;
}

std::string genai_library_path() {
  if (std::string chosen = os::environment_variable("CLEAVE_GENAI_LIB"); !chosen.empty()) return chosen;
  const fs::path packages = fs::path(onnxruntime_library_path()).parent_path() / "../..";
  return (packages / "onnxruntime_genai/libonnxruntime-genai.so").lexically_normal();
}

std::string python_path() {
  const std::string chosen = os::environment_variable("CLEAVE_PYTHON");
  return chosen.empty() ? "python3" : chosen;
}

std::string fetch_script_path() { return installation() / "libexec" / "cleave-fetch.py"; }

std::string worker_path() { return installation() / "libexec" / "cleave-worker"; }

}  // namespace cleave
