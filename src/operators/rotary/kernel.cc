// Rotary position embedding: one read and one write of each element.
#include "operators/rotary/kernel.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

HWY_FLATTEN void rotate_token(const Rotation& work, int64_t batch, int64_t token) {
  const int64_t rotated = work.head_size - work.unrotated;
  const int64_t half = rotated / 2;
  for (int64_t head = 0; head < work.heads; ++head) {
    const float* x = work.input.row(batch, head, token);
    const float* cos = work.cos.row(batch, head, token);
    const float* sin = work.sin.row(batch, head, token);
    const int64_t row = work.heads_first ? (batch * work.heads + head) * work.tokens + token
                                         : (batch * work.tokens + token) * work.heads + head;
    float* y = work.output + row * work.head_size;
    if (work.unrotated > 0) copy_floats(x + rotated, work.unrotated, y + rotated);
    if (work.is_interleaved) {
      for_each_vector(rotated, [&](int64_t i, auto lanes) {
        const Vector pairs = lanes.load(x + i);
        const Vector swapped = hn::Reverse2(Floats(), pairs);
        const Vector turned = hn::OddEven(swapped, hn::Neg(swapped));
        lanes.store(hn::MulAdd(turned, lanes.load(sin + i), hn::Mul(pairs, lanes.load(cos + i))), y + i);
      });
      continue;
    }
    for_each_vector(half, [&](int64_t i, auto lanes) {
      const int64_t j = half + i;
      const Vector first = lanes.load(x + i);
      const Vector second = lanes.load(x + j);
      lanes.store(hn::NegMulAdd(second, lanes.load(sin + i), hn::Mul(first, lanes.load(cos + i))), y + i);
      lanes.store(hn::MulAdd(first, lanes.load(sin + j), hn::Mul(second, lanes.load(cos + j))), y + j);
    });
  }
}

}  // namespace

void rotate(const Rotation& work, const Threads& threads) {
  threads.for_ranges(work.batch * work.tokens, work.heads * work.head_size / 2, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      rotate_token(work, item / work.tokens, item % work.tokens);
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
