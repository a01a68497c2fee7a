// Spreads work evenly over the gaps between tile instructions.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// Hands out at least `items` in the course of `gaps` calls.
class Pace {
 public:
  Pace() = default;
  Pace(int64_t items, int64_t gaps) : batch_(ceil_div(items, gaps)), items_(items), cost_(batch_ * gaps) {}

  HWY_INLINE int64_t due() {
    credit_ += items_;
    if (credit_ <= 0) return 0;
    credit_ -= cost_;
    return batch_;
  }

 private:
  int64_t batch_ = 0;
  int64_t items_ = 0;
  int64_t cost_ = 0;
  int64_t credit_ = 0;
};

// Memory that will be read soon: `count` runs of `bytes`, `stride` apart.
struct Runs {
  static Runs of_floats(Rows rows, int64_t count, int64_t floats) {
    const PackedRows packed = as_packed(rows);
    return {packed.data, count, floats * kFloatBytes, packed.stride};
  }

  const std::byte* data = nullptr;
  int64_t count = 0;
  int64_t bytes = 0;
  int64_t stride = 0;
};

// Brings some runs into the level 2 cache in the course of `gaps` calls.
class RunPrefetcher {
 public:
  RunPrefetcher() = default;
  RunPrefetcher(const Runs& runs, int64_t gaps)
      : runs_(runs), lines_per_gap_(ceil_div(runs.count * ceil_div(runs.bytes, kLineBytes), gaps)) {}

  HWY_INLINE void advance() {
    for (int64_t line = 0; line < lines_per_gap_ && runs_.count > 0; ++line) {
      prefetch(runs_.data + done_);
      done_ += kLineBytes;
      if (done_ < runs_.bytes) continue;
      done_ = 0;
      runs_.data += runs_.stride;
      --runs_.count;
    }
  }

 private:
  Runs runs_;
  int64_t lines_per_gap_ = 0;
  int64_t done_ = 0;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
