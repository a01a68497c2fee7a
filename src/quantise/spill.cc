#include "quantise/spill.h"

#include "base/os/memory.h"
#include "base/output.h"

namespace cleave {

void spill(std::span<Tensor* const> tensors, const std::string& folder) {
  const TemporaryFolder scratch(folder);
  const std::string path = scratch.file("tensors");
  FileWriter writer(path);
  for (const Tensor* tensor : tensors) writer.write(tensor->bytes().text());
  writer.finish();
  const Bytes file = map_file(path);
  size_t offset = 0;
  for (Tensor* tensor : tensors) {
    if (tensor->dtype() == DType::kString) continue;
    *tensor = Tensor(tensor->dtype(), tensor->shape(), file.slice(offset, tensor->byte_size()));
    offset += tensor->byte_size();
  }
  os::release_free_memory();  // Or the small things that stay would each pin a stretch of the heap.
}

}  // namespace cleave
