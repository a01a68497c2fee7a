// Working memory that a thread keeps from call to call, so that it is already mapped and often still in cache.
// Very large buffers go back to the system when the thread next holds none.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cleave::kernels {

// Uninitialised floats that start on a cache line. They come from a stack that belongs to the constructing thread, so
// a Scratch must be a local variable. Other threads may use the memory while it lives.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  static Scratch of_bytes(int64_t bytes) { return Scratch((bytes + 3) / 4); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  float* data() const { return data_; }
  std::byte* bytes() const { return reinterpret_cast<std::byte*>(data_); }

 private:
  float* data_;
  size_t previous_block_;
  size_t previous_used_;
};

}  // namespace cleave::kernels
