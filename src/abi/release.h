// ONNX Runtime's releases, which both the compiler and the kernel library must tell apart.
#pragma once

#include <charconv>
#include <cstdint>
#include <string_view>

namespace cleave::abi {

// N for release 1.N, which is also the newest version of the API that it has. It is 0 for any other.
inline uint32_t minor_version_of(std::string_view release) {
  uint32_t minor = 0;
  if (release.starts_with("1.")) std::from_chars(release.data() + 2, release.data() + release.size(), minor);
  return minor;
}

}  // namespace cleave::abi
