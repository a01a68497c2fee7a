#include "base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>
#include <new>

#include "base/descriptor.h"
#include "base/error.h"

namespace cleave {

std::shared_ptr<std::byte> Bytes::allocate(size_t size) {
  return {static_cast<std::byte*>(::operator new(size)), [](std::byte* data) { ::operator delete(data); }};
}

Bytes Bytes::copy_of(const void* data, size_t size) {
  return make(size, [&](std::span<std::byte> out) {
    if (size > 0) std::memcpy(out.data(), data, size);
  });
}

Bytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) fail_with_errno("cannot open " + path);
  if (S_ISDIR(status.st_mode)) fail("{} is a folder, not a file", path);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path);

  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail_with_errno("cannot map " + path);
  std::shared_ptr<const void> mapping(start, [size](void* address) { ::munmap(address, size); });
  return {std::move(mapping), {static_cast<const std::byte*>(start), size}};
}

}  // namespace cleave
