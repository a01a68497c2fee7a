// What the kernels may want to know of float weights that are the same in every run.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <span>

namespace cleave::kernels {

// The weights are read when a kernel first asks, since loading a model must not touch them. Threads that ask at once
// each find the same answer.
class WeightSurvey {
 public:
  explicit WeightSurvey(std::span<const float> weights) : weights_(weights) {}

  bool are_finite() const {
    if (finding_ == kNone)
      finding_ = std::ranges::all_of(weights_, [](float x) { return std::isfinite(x); }) ? kFinite : kNotFinite;
    return finding_ == kFinite;
  }

 private:
  enum Finding : uint8_t { kNone, kFinite, kNotFinite };

  std::span<const float> weights_;
  mutable std::atomic<Finding> finding_ = kNone;
};

}  // namespace cleave::kernels
