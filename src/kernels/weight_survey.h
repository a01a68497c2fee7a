// What the kernels may want to know of float weights that are the same in every run.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

namespace cleave::kernels {

// What a paired product needs beside the weights.
struct Pairing {
  // Their root mean square. It is 0 if they are too uneven to be paired, and there are then no sums.
  float magnitude = 0;
  // As Weights::block_scales.
  std::vector<float> sums_of_pairs;
};

// The weights are read when a kernel first asks, since loading a model must not touch them. Threads that ask at once
// each find the same answer.
class WeightSurvey {
 public:
  // They are panels, as in Weights.
  explicit WeightSurvey(std::span<const float> weights) : weights_(weights) {}
  WeightSurvey(const WeightSurvey&) = delete;
  WeightSurvey& operator=(const WeightSurvey&) = delete;
  ~WeightSurvey() { delete pairing_; }

  bool are_finite() const;
  // `columns` must be all that they have.
  const Pairing& pairing(int64_t columns) const;

 private:
  enum Finding : uint8_t { kNone, kFinite, kNotFinite };

  std::span<const float> weights_;
  mutable std::atomic<Finding> finding_ = kNone;
  mutable std::atomic<const Pairing*> pairing_ = nullptr;
};

}  // namespace cleave::kernels
