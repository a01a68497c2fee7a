#include "runtime/cuda.h"

#include <filesystem>

#include "base/error.h"
#include "runtime/libraries.h"

namespace cleave {

void open_cuda_libraries() {
  const std::filesystem::path nvidia = std::filesystem::path(onnxruntime_library_path()).parent_path() / "../../nvidia";
  // Each comes after those that it needs. cuDNN finds its own further parts.
  for (const char* name :
       {"cu13/lib/libcudart.so.13", "cu13/lib/libnvrtc.so.13", "cu13/lib/libcublasLt.so.13", "cu13/lib/libcublas.so.13",
        "cu13/lib/libcurand.so.10", "cu13/lib/libcufft.so.12", "cudnn/lib/libcudnn.so.9"}) {
    try {
      const os::SharedLibrary library(nvidia / name);
    } catch (const Error&) {
      continue;  // If the provider needs it and the system has none, its own error names the library.
    }
  }
}

}  // namespace cleave
