#include "base/bytes.h"

#include <cstring>
#include <new>

#include "base/os/file.h"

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
  os::Mapping mapping = os::map_read_only(path);
  return {std::move(mapping.owner), mapping.bytes};
}

}  // namespace cleave
