#include "compiler/deployment.h"

#include <filesystem>

#include "compiler/files.h"
#include "formats/onnx/onnx.h"
#include "runtime/libraries.h"

namespace cleave {

std::unique_ptr<StagedOutput> stage_kernel_library(const std::string& folder, CompileReport& report) {
  report.kernels_copy = std::filesystem::path(folder) / file_name_of(kernel_library_path());
  auto copy = std::make_unique<StagedOutput>(report.kernels_copy);
  copy_contents(kernel_library_path(), copy->staged_path());
  return copy;
}

void remove_bodies_if_required(const std::string& path, CompileReport& report) {
  if (!report.requires_kernels) return;
  const uint64_t with_bodies = std::filesystem::file_size(path);
  onnx_format::remove_bodies(path);
  report.after.file_bytes -= with_bodies - std::filesystem::file_size(path);
}

}  // namespace cleave
