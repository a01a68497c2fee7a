// The softmax of one query's scores, which arrive a block at a time.
#pragma once

#include <utility>

#include "kernels/simd/attention_head.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

class RunningSoftmax {
 public:
  // Masks the scores of `keys`, and turns them into weights that are not yet divided by their total. `scores` has room
  // up to a whole vector. Returns the factor by which the earlier weights have shrunk.
  HWY_INLINE float absorb(const Head& head, int64_t query, Range keys, float* scores) {
    const float shrinkage = find_largest(head, query, keys, scores);
    weigh(head, keys, shrinkage, scores);
    return shrinkage;
  }

  // The two halves of `absorb`. The second waits for the first, so several queries do better to take turns in each.
  HWY_INLINE float find_largest(const Head& head, int64_t query, Range keys, float* scores) {
    apply_masks(head, query, keys, scores);
    if (const int64_t rest = keys.size() % kLanes; rest > 0) {
      float* last = scores + keys.size() - rest;
      store(hn::IfThenElse(hn::FirstN(Floats(), rest), load(last), splat(-kInfinity)), last);
    }
    const Vector largest = largest_score(scores, round_up(keys.size(), kLanes));
    // Most blocks hold no new maximum. The branch lets the exponentials start without waiting to know that.
    if (hn::AllFalse(Floats(), hn::Gt(largest, splat(largest_)))) return 1;
    const float earlier = std::exchange(largest_, hn::ReduceMax(Floats(), largest));
    return earlier == -kInfinity ? 0 : hn::GetLane(exponential(splat(earlier - largest_)));
  }

  HWY_INLINE void weigh(const Head& head, Range keys, float shrinkage, float* scores) {
    const int64_t padded = round_up(keys.size(), kLanes);
    const Vector shift = splat(largest_ == -kInfinity ? 0 : largest_);
    const Vector sum = head.work.format == &kFloat ? exponentiate<false>(scores, padded, shift)
                                                   : exponentiate<true>(scores, padded, shift);
    store(mul_add(shrinkage, load(totals_.data()), sum), totals_.data());
  }

  // Takes in the softmax of other keys, and adds the values that it weighted to `sums`.
  HWY_INLINE void merge(const RunningSoftmax& other, const float* other_sums, float* sums, int64_t padded) {
    const float largest = std::max(largest_, other.largest_);
    const auto shrinkage_from = [&](float earlier) {
      return earlier == largest ? splat(1) : exponential(splat(earlier - largest));
    };
    const Vector own_share = shrinkage_from(largest_);
    const Vector other_share = shrinkage_from(other.largest_);
    const auto add = [&](const float* from, float* to) {
      store(hn::MulAdd(load(from), other_share, hn::Mul(load(to), own_share)), to);
    };
    add(other.totals_.data(), totals_.data());
    for (int64_t i = 0; i < padded; i += kLanes) add(other_sums + i, sums + i);
    largest_ = largest;
  }

  HWY_INLINE void finish(const Head& head, int64_t query, const float* sums) const {
    float total = hn::ReduceSum(Floats(), load(totals_.data()));
    if (head.work.sinks != nullptr) total += hn::GetLane(exponential(splat(head.work.sinks[head.index] - largest_)));
    write_output(head.work, sums, total, head.output(query));
  }

 private:
  // In place. Returns the sums, lane by lane.
  template <bool kIsRough>
  static HWY_INLINE Vector exponentiate(float* scores, int64_t padded, Vector shift) {
    const auto step = [&](int64_t key) {
      const Vector weight = bounded_exponential<kIsRough>(hn::Sub(load(scores + key), shift));
      store(weight, scores + key);
      return weight;
    };
    Vector sum = zero();
    int64_t key = 0;
    for (; key + 2 * kLanes <= padded; key += 2 * kLanes) sum = hn::Add(sum, hn::Add(step(key), step(key + kLanes)));
    return key < padded ? hn::Add(sum, step(key)) : sum;
  }

  float largest_ = -kInfinity;
  std::array<float, kLanes> totals_{};
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
