// Queries and keys are rounded first, and kept as floats. So every way to attend gives the body's scores, and one that
// multiplies bytes finds the same integers again.
#include "operators/attention/kernel.h"

#include "kernels/scratch.h"
#include "kernels/simd/formats/int8.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// An axis along which the given heads broadcast stays so.
class RoundedHeads {
 public:
  RoundedHeads(const RoundedAttention& work, const Heads& given, int64_t heads, int64_t tokens)
      : work_(work),
        given_(given),
        size_(work.attention.head_size),
        batch_(given.batch_stride == 0 ? 1 : work.attention.batch),
        heads_(heads),
        tokens_(given.token_stride == 0 ? 1 : tokens),
        floats_(batch_ * heads * tokens_ * size_) {}

  // Row h of `centres` is that of head h.
  Heads fill(Rows centres, const Threads& threads) const {
    const int64_t runs = ceil_div(tokens_, kTokensAtOnce);
    threads.for_ranges(batch_ * heads_ * runs, kTokensAtOnce * size_, [&](Range items) {
      for (int64_t item = items.begin; item < items.end; ++item) {
        const int64_t first = item / heads_ % runs * kTokensAtOnce;
        round(item / heads_ / runs, item % heads_, {first, std::min(first + kTokensAtOnce, tokens_)}, centres);
      }
    });
    return {.data = floats_.data(),
            .batch_stride = batch_ == 1 ? 0 : heads_ * tokens_ * size_,
            .head_stride = tokens_ * size_,
            .token_stride = tokens_ == 1 ? 0 : size_};
  }

 private:
  static constexpr int64_t kTokensAtOnce = 16;

  HWY_FLATTEN void round(int64_t batch, int64_t head, Range tokens, Rows centres) const {
    const Quantiser quantiser{
        .rotation = work_.rotation, .centre = centres.row(head), .smoothing = work_.signs, .period = size_};
    const MutableRows to{floats_.data() + ((batch * heads_ + head) * tokens_ + tokens.begin) * size_, size_};
    std::array<uint32_t, kTokensAtOnce> magnitudes{};
    prepare_rows(quantiser, {given_.row(batch, head, tokens.begin), given_.token_stride}, tokens.size(), size_, to,
                 magnitudes.data());
    for (int64_t row = 0; row < tokens.size(); ++row) {
      const auto [factor, scale] = scale_for(quantiser, magnitudes[row]);
      for (float* x = to.row(row); x != to.row(row + 1); x += kLanes)
        store(hn::Mul(hn::Round(hn::Mul(load(x), splat(factor))), splat(scale)), x);
    }
  }

  const RoundedAttention& work_;
  Heads given_;
  int64_t size_;
  int64_t batch_;
  int64_t heads_;
  int64_t tokens_;
  Scratch floats_;
};

}  // namespace

void attend_rounded(const RoundedAttention& work, const Threads& threads) {
  Attention rounded = work.attention;
  const RoundedHeads queries(work, rounded.query, rounded.heads, rounded.queries);
  const RoundedHeads keys(work, rounded.key, rounded.kv_heads, rounded.keys);
  const Scratch zeros(rounded.head_size);
  std::fill_n(zeros.data(), rounded.head_size, 0.0F);
  rounded.query = queries.fill({zeros.data(), 0}, threads);
  rounded.key = keys.fill({work.key_centre, rounded.head_size}, threads);
  rounded.scale /= static_cast<float>(work.rotation);
  rounded.has_byte_scores = true;
  attend(rounded, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
