// One head of an Attention, and its masks.
#pragma once

#include <limits>

#include "kernels/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// One head of one batch entry.
struct Head {
  const Attention& work;
  int64_t batch;
  int64_t index;

  int64_t kv_index() const { return index / (work.heads / work.kv_heads); }
  bool has_mask_tensors() const { return work.bias.data != nullptr || work.keep.data != nullptr; }
  bool is_masked() const { return has_mask_tensors() || work.causality.applies || work.soft_cap > 0; }
  const float* mask_row(const Heads& mask, int64_t query) const {
    return mask.data != nullptr ? mask.row(batch, index, query) : nullptr;
  }
  float* output(int64_t query) const {
    return work.output + ((batch * work.queries + query) * work.heads + index) * work.value_size;
  }
};

// The keys outside which all the queries' weights are 0. It is all of them if some query sees none.
Range visible_keys(const Head& head, Range queries);

// `scores` has room up to a whole vector.
HWY_INLINE void apply_masks(const Head& head, int64_t query, Range keys, float* scores) {
  if (const float cap = head.work.soft_cap; cap > 0) {
    for_each_vector(keys.size(), [&](int64_t i, auto lanes) {
      store(hn::Mul(hyperbolic_tangent(hn::Div(lanes.load(scores + i), splat(cap))), splat(cap)), scores + i);
    });
  }
  if (head.work.causality.applies) {
    const Range seen = head.work.causality.keys_of({query, query + 1}, head.work.keys);
    const auto place_of = [&](int64_t key) { return scores + std::clamp(key, keys.begin, keys.end) - keys.begin; };
    std::fill(scores, place_of(seen.begin), -kInfinity);
    std::fill(place_of(seen.end), scores + keys.size(), -kInfinity);
  }
  if (const float* bias = head.mask_row(head.work.bias, query)) {
    for_each_vector(keys.size(), [&](int64_t i, auto lanes) {
      store(hn::Add(load(scores + i), lanes.load(bias + keys.begin + i)), scores + i);
    });
  }
  if (const float* keep = head.mask_row(head.work.keep, query)) {
    const Vector fill = splat(head.work.fill);
    for_each_vector(keys.size(), [&](int64_t i, auto lanes) {
      store(hn::IfThenElse(hn::Eq(lanes.load(keep + keys.begin + i), zero()), fill, load(scores + i)), scores + i);
    });
  }
}

// Lane by lane, of a whole number of vectors. A NaN may be missed here, but reaches the total through its exponential.
HWY_INLINE Vector largest_score(const float* scores, int64_t count) {
  Vector even = load(scores + count - kLanes);
  Vector odd = even;
  CLEAVE_UNROLL
  for (int64_t key = 0; key + 2 * kLanes <= count; key += 2 * kLanes) {
    even = hn::Max(even, load(scores + key));
    odd = hn::Max(odd, load(scores + key + kLanes));
  }
  return hn::Max(even, odd);
}

HWY_INLINE void multiply_by(float factor, float* values, int64_t padded) {
  for (int64_t i = 0; i < padded; i += kLanes) store(hn::Mul(load(values + i), splat(factor)), values + i);
}

// Divides a query's weighted values by the total of its weights.
HWY_INLINE void write_output(const Attention& work, const float* sums, float total, float* output) {
  if (!(total > 0)) {
    std::fill_n(output, work.value_size, work.zeroes_undefined_rows ? 0 : std::numeric_limits<float>::quiet_NaN());
    return;
  }
  const Vector factor = splat(1 / total);
  for_each_vector(work.value_size,
                  [&](int64_t i, auto lanes) { lanes.store(hn::Mul(load(sums + i), factor), output + i); });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
