#include "runtime/libraries.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

// This code is in lib/libcleave.so, or in a test program in bin/.
fs::path library_folder() {
  Dl_info info{};
  const bool found = ::dladdr(reinterpret_cast<void*>(&library_folder), &info) != 0;
  const bool in_library = found && std::string_view(info.dli_fname).find(".so") != std::string_view::npos;
  std::error_code ignored;
  return fs::canonical(in_library ? info.dli_fname : "/proc/self/exe", ignored).parent_path().parent_path() / "lib";
}

}  // namespace

std::string kernel_library_path() {
  const fs::path path = library_folder() / "libcleave_ops.so";
  if (!fs::exists(path)) fail("the kernel library is missing: there is no {}", path.string());
  return path.string();
}

std::string kernel_instruction_set() {
  void* library = ::dlopen(kernel_library_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? ::dlsym(library, "cleave_instruction_set") : nullptr;
  if (function == nullptr) fail("cannot open the kernel library: {}", ::dlerror());
  return reinterpret_cast<const char* (*)()>(function)();
}

std::string onnxruntime_library_path() {
  if (const char* chosen = std::getenv("CLEAVE_ORT_LIB"); chosen != nullptr && *chosen != '\0') return chosen;
  const fs::path beside = library_folder() / "onnxruntime" / "libonnxruntime.so";
  std::error_code missing;
  const fs::path resolved = fs::canonical(beside, missing);
  return missing ? "libonnxruntime.so.1" : resolved.string();
}

}  // namespace cleave
