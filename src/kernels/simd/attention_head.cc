#include "kernels/simd/attention_head.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// A key that is masked this low has a weight of exactly 0, as long as the query sees some other key.
constexpr float kHidden = -1e30F;

// One query's rows of the masks.
class MaskRow {
 public:
  MaskRow(const Head& head, int64_t query)
      : bias_(head.mask_row(head.work.bias, query)),
        keep_(head.mask_row(head.work.keep, query)),
        fill_(head.work.fill) {}

  // The first key of these that it sees, or their end.
  HWY_INLINE int64_t first_seen(Range keys) const {
    for (int64_t first = keys.begin; first < keys.end; first += kLanes) {
      const intptr_t lane = hn::FindFirstTrue(Floats(), sees(first, std::min(kLanes, keys.end - first)));
      if (lane >= 0) return first + lane;
    }
    return keys.end;
  }

  // Just past the last that it sees, or their beginning.
  HWY_INLINE int64_t end_of_seen(Range keys) const {
    for (int64_t end = keys.end; end > keys.begin; end -= kLanes) {
      const int64_t first = std::max(end - kLanes, keys.begin);
      const intptr_t lane = hn::FindLastTrue(Floats(), sees(first, end - first));
      if (lane >= 0) return first + lane + 1;
    }
    return keys.begin;
  }

 private:
  HWY_INLINE hn::Mask<Floats> sees(int64_t first, int64_t count) const {
    const FirstLanes lanes{static_cast<size_t>(count)};
    Vector mask = bias_ != nullptr ? lanes.load(bias_ + first) : zero();
    if (keep_ != nullptr) mask = hn::IfThenElse(hn::Eq(lanes.load(keep_ + first), zero()), splat(fill_), mask);
    return hn::AndNot(hn::Le(mask, splat(kHidden)), hn::FirstN(Floats(), lanes.count));
  }

  const float* bias_;
  const float* keep_;
  float fill_;
};

}  // namespace

HWY_FLATTEN Range visible_keys(const Head& head, Range queries) {
  const int64_t keys = head.work.keys;
  if (!head.has_mask_tensors()) return head.work.causality.keys_of(queries, keys);
  Range visible{keys, 0};
  // Under a causal mask the last query sees the furthest, which shortens the others' search from the end.
  for (int64_t query = queries.end - 1; query >= queries.begin; --query) {
    const MaskRow row(head, query);
    const int64_t first = row.first_seen({0, keys});
    if (first == keys) return {0, keys};
    visible = {std::min(visible.begin, first), row.end_of_seen({visible.end, keys})};
    if (visible.size() == keys) break;
  }
  return visible;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
