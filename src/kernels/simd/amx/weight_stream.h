// Splits the stored weights just ahead of the products that read them, and fetches them further ahead still.
#pragma once

#include "kernels/simd/amx/left_operand.h"
#include "kernels/simd/amx/strips.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// Goes through the steps of one strip after another. Its unit is one row of a step's four tiles, which reads four cache
// lines, writes four, and takes 16 to 24 vector instructions.
template <Format kFormat>
class WeightStream {
 public:
  WeightStream(const Linear& work, const LeftBlock& left, Range strips)
      : strips_(work), left_(left), last_strip_(strips.end - 1), here_{strips.begin}, ahead_{strips.begin} {
    enter_strip(here_);
    enter_strip(ahead_);
    read_headroom();
    for (int64_t step = 0; step < kStepsAhead; ++step) {
      for (int64_t row = 0; row < kAmxRows && step < left.steps(); ++row) fetch(row, 0);
      next_step(ahead_);
    }
  }

  // The next steps are to go to `to`.
  void start(std::byte* to, int64_t steps) {
    to_ = to;
    rows_left_ = steps * kAmxRows;
  }

  HWY_INLINE void advance(int64_t rows) {
    for (rows = std::min(rows, rows_left_); rows > 0;) {
      const int64_t end = std::min(row_ + rows, kAmxRows);
      if (here_.lines.mix != nullptr) {
        split_mixed_rows(end);
      } else {
        here_.lines.count == kStepWords ? split_rows<true>(end) : split_rows<false>(end);
      }
      rows -= end - row_;
      rows_left_ -= end - row_;
      row_ = end;
      if (row_ == kAmxRows) finish_step();
    }
  }

  HWY_FLATTEN HWY_NOINLINE void finish() { advance(rows_left_); }

 private:
  static constexpr int64_t kStepsAhead = 4;
  static constexpr bool kIsInteger = kFormat == Format::kInt8x3;
  using Lanes = std::conditional_t<kIsInteger, Shorts, Floats>;
  using Numbers = hn::Vec<Lanes>;

  struct Cursor {
    int64_t strip;
    int64_t step = 0;
    std::array<const std::byte*, 2> panels{};
    // Of this step.
    std::array<const std::byte*, 2> first_lines{};
    WeightLines lines;
  };

  void enter_strip(Cursor& cursor) const {
    for (int64_t index = 0; index < 2; ++index)
      cursor.panels[index] = strips_.panel(std::min(cursor.strip, last_strip_), index).lines;
    enter_step(cursor);
  }

  HWY_INLINE void enter_step(Cursor& cursor) const {
    cursor.lines = left_.weight_lines[cursor.step];
    const int64_t offset = cursor.lines.first * kLineBytes;
    cursor.first_lines = {cursor.panels[0] + offset, cursor.panels[1] + offset};
  }

  HWY_INLINE void next_step(Cursor& cursor) const {
    if (++cursor.step < left_.steps()) return enter_step(cursor);
    cursor.step = 0;
    ++cursor.strip;
    enter_strip(cursor);
  }

  HWY_NOINLINE void finish_step() {
    row_ = 0;
    to_ += kRightStepBytes;
    next_step(here_);
    next_step(ahead_);
    if (here_.step == 0) read_headroom();
  }

  void read_headroom() {
    if constexpr (!kIsInteger) return;
    for (int64_t index = 0; index < 2; ++index) {
      const float* headroom = strips_.panel(std::min(here_.strip, last_strip_), index).headroom;
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        const auto factors = hn::BitCast(Shorts(), hn::ConvertTo(Integers(), load(headroom + lane)));
        hn::StoreU(hn::DupEven(factors), Shorts(), factors_[index].data() + 2 * lane);
      }
    }
  }

  HWY_INLINE void fetch(int64_t row, int64_t tap_offset) const {
    CLEAVE_UNROLL
    for (const std::byte* lines : ahead_.first_lines) {
      prefetch(lines + tap_offset + 2 * row * kLineBytes);
      prefetch(lines + tap_offset + (2 * row + 1) * kLineBytes);
    }
  }

  // Stored integers are scaled by their norm, and most are small. The product that is left out costs the least when the
  // high bytes are full.
  HWY_INLINE Numbers read(const std::byte* line, int64_t panel, int64_t lane) const {
    const Numbers stored = load_as(Lanes(), line + lane * kFloatBytes);
    if constexpr (kIsInteger) {
      return hn::Mul(stored, hn::LoadU(Shorts(), factors_[panel].data() + 2 * lane));
    } else {
      return stored;
    }
  }

  static HWY_INLINE Parts split(Numbers first, Numbers second) {
    if constexpr (kIsInteger) {
      return split_pairs(hn::BitCast(Halves(), first), hn::BitCast(Halves(), second));
    } else {
      return split_floats(first, second);
    }
  }

  // read_line(panel, line, lane) gives the words of the step.
  template <class ReadLine>
  static HWY_INLINE void split_row(int64_t row, std::byte* step, const ReadLine& read_line) {
    CLEAVE_UNROLL
    for (int64_t panel = 0; panel < 2; ++panel) {
      CLEAVE_UNROLL
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        const Parts parts = split(read_line(panel, row, lane), read_line(panel, kHalfStep + row, lane));
        std::byte* line = step + panel * kRightPanelBytes + row * kLineBytes;
        store_words(parts.high, line, lane);
        store_words(parts.low, line + kTileBytes, lane);
      }
    }
  }

  template <bool kIsWhole>
  HWY_INLINE void split_rows(int64_t end) const {
    const std::array<const std::byte*, 2> first_lines = here_.first_lines;
    const int64_t count = here_.lines.count;
    std::byte* const to = to_;
    for (int64_t row = row_; row < end; ++row) {
      fetch(row, 0);
      split_row(row, to, [&](int64_t panel, int64_t line, int64_t lane) {
        return kIsWhole || line < count ? read(first_lines[panel] + line * kLineBytes, panel, lane) : hn::Zero(Lanes());
      });
    }
  }

  static HWY_INLINE Numbers add_tap(Numbers sum, Numbers weights, const TapMix& mix, int64_t tap) {
    if constexpr (kIsInteger) {
      return hn::Add(sum, hn::MulFixedPoint15(weights, hn::Set(Shorts(), mix.shares[tap])));
    } else {
      return mul_add(mix.factors[tap], weights, sum);
    }
  }

  template <int64_t kCount>
  HWY_INLINE void split_mix_of(int64_t end) const {
    const TapMix& mix = *here_.lines.mix;
    const TapMix& next_mix = *ahead_.lines.mix;
    const std::array<const std::byte*, 2> first_lines = here_.first_lines;
    const int64_t count = here_.lines.count;
    std::byte* const to = to_;
    for (int64_t row = row_; row < end; ++row) {
      for (int64_t tap = 0; tap < next_mix.count && !next_mix.is_in_cache; ++tap)
        fetch(row, next_mix.lines[tap] * kLineBytes);
      split_row(row, to, [&](int64_t panel, int64_t line, int64_t lane) {
        Numbers sum = hn::Zero(Lanes());
        if (line >= count) return sum;
        CLEAVE_UNROLL
        for (int64_t tap = 0; tap < kCount; ++tap)
          sum = add_tap(sum, read(first_lines[panel] + (mix.lines[tap] + line) * kLineBytes, panel, lane), mix, tap);
        return sum;
      });
    }
  }

  HWY_FLATTEN HWY_NOINLINE void split_mixed_rows(int64_t end) const {
    switch (here_.lines.mix->count) {
      case 1:
        return split_mix_of<1>(end);
      case 2:
        return split_mix_of<2>(end);
      case 3:
        return split_mix_of<3>(end);
      default:
        return split_mix_of<4>(end);
    }
  }

  alignas(kLineBytes) std::array<std::array<int16_t, 2 * kPanel>, 2> factors_{};
  Strips strips_;
  const LeftBlock& left_;
  int64_t last_strip_;
  Cursor here_;
  Cursor ahead_;
  std::byte* to_ = nullptr;
  int64_t row_ = 0;
  int64_t rows_left_ = 0;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
