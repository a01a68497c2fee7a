// Whether a thread's arithmetic treats denormal numbers as zeros. Intel's CPUs take a hundred times as long over a
// product that reads or gives one.
#pragma once

#include <cstdint>

namespace cleave::kernels {

enum class Denormals : uint8_t { kKept, kFlushed };

// Sets the calling thread's mode while it lives, and then puts back the host's.
class DenormalScope {
 public:
  explicit DenormalScope(Denormals wanted) : found_(read_control()) {
    const uint64_t control = wanted == Denormals::kFlushed ? found_ | kFlushBits : found_ & ~kFlushBits;
    has_changed_ = control != found_;
    if (has_changed_) write_control(control);
  }
  DenormalScope(const DenormalScope&) = delete;
  DenormalScope& operator=(const DenormalScope&) = delete;
  ~DenormalScope() {
    if (has_changed_) write_control(found_);
  }

  static Denormals current() { return (read_control() & kFlushBits) != 0 ? Denormals::kFlushed : Denormals::kKept; }

 private:
#ifdef __x86_64__
  // MXCSR's flush-to-zero and denormals-are-zeros.
  static constexpr uint64_t kFlushBits = 0x8040;
  static uint64_t read_control() { return __builtin_ia32_stmxcsr(); }
  static void write_control(uint64_t control) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(control)); }
#else
  // Arm's CPUs are as fast with denormals as without.
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t read_control() { return 0; }
  static void write_control(uint64_t /*control*/) {}
#endif

  uint64_t found_;
  bool has_changed_;
};

}  // namespace cleave::kernels
