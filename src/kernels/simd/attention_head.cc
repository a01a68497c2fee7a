#include "kernels/simd/attention_head.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// A key that is masked this low has a weight of exactly 0, as long as the query sees some other key.
constexpr float kHidden = -1e30F;

Range visible_keys(const Head& head, Range queries) {
  const Attention& work = head.work;
  if (!head.is_masked()) return {0, work.keys};
  Range visible{work.keys, 0};
  // Under a causal mask the last query sees the furthest, which spares the others' search from the end.
  for (int64_t query = queries.end - 1; query >= queries.begin; --query) {
    const float* bias = head.mask_row(work.bias, query);
    const float* keep = head.mask_row(work.keep, query);
    const auto is_hidden = [&](int64_t key) {
      return keep != nullptr && keep[key] == 0 ? work.fill <= kHidden : bias != nullptr && bias[key] <= kHidden;
    };
    int64_t first = 0;
    while (first < work.keys && is_hidden(first)) ++first;
    if (first == work.keys) return {0, work.keys};
    int64_t end = work.keys;
    while (end > visible.end && is_hidden(end - 1)) --end;
    visible = {std::min(visible.begin, first), end};
  }
  return visible;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
