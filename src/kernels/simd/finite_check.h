// Winograd's method and integer products turn an infinity into NaN, and may spread it further than the source does.
// They note whether they met one, and their caller then computes the output again by plain float products.
#pragma once

#include <atomic>

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// What came of trying a method that is faster than plain float products.
enum class Outcome : uint8_t {
  // It does not apply, or would be slower. Nothing was written.
  kDeclined,
  kDone,
  // It met an infinity, a NaN or an extreme magnitude. Float products must write the output again.
  kOutOfRange,
};

// The tasks of a call share it. Each adds numbers to a probe of its own, which starts as zeros and stays so while they
// are finite.
class FiniteCheck {
 public:
  static HWY_INLINE Vector add(Vector probe, Vector x) { return hn::MulAdd(x, zero(), probe); }
  static HWY_INLINE Vector add(Vector probe, const float* floats, int64_t count) {
    for_each_vector(count, [&](int64_t i, auto lanes) { probe = add(probe, lanes.load(floats + i)); });
    return probe;
  }

  HWY_INLINE void note(Vector probe) {
    if (!hn::AllTrue(Floats(), hn::Eq(probe, zero()))) holds_ = false;
  }
  bool holds() const { return holds_; }

 private:
  std::atomic<bool> holds_ = true;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
