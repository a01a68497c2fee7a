// Working memory that a thread keeps from call to call, so that it is already mapped and often still in cache.
// Very large buffers go back to the system when the thread next holds none.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cleave::kernels {

// Uninitialised bytes that start on a cache line. They come from a stack that belongs to the constructing thread, so
// the object must be a local variable. Other threads may use the memory while it lives. An empty one is null, and
// costs nothing.
class ScratchMemory {
 public:
  struct Stack;

  explicit ScratchMemory(size_t bytes) {
    if (bytes > 0) take(bytes);
  }
  ScratchMemory(const ScratchMemory&) = delete;
  ScratchMemory& operator=(const ScratchMemory&) = delete;
  ~ScratchMemory() {
    if (data_ != nullptr) give_back();
  }

  void* data() const { return data_; }

 private:
  void take(size_t bytes);
  void give_back();

  void* data_ = nullptr;
  Stack* stack_ = nullptr;
  size_t previous_block_ = 0;
  size_t previous_used_ = 0;
};

template <class Element>
class ScratchOf {
 public:
  explicit ScratchOf(int64_t count) : memory_(static_cast<size_t>(count) * sizeof(Element)) {}

  Element* data() const { return static_cast<Element*>(memory_.data()); }

 private:
  ScratchMemory memory_;
};

using Scratch = ScratchOf<float>;
using ByteScratch = ScratchOf<std::byte>;

}  // namespace cleave::kernels
