// The left operand of a large 3x3 convolution, by Winograd's method down the rows alone.
//
// Four rows of outputs take six rows of products in place of twelve. Across the rows the three taps stay direct.
// Transforming both axes would save more, but would magnify the error of the split products twice over.
#include "kernels/simd/winograd.h"
#include "kernels/scratch.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/amx/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

// A block is up to kGroups groups of output rows, two tiles wide, of one image. So each group is one pair of tiles.
constexpr int64_t kGroups = 8;
constexpr int64_t kSpanAcross = kBlockRows + kTaps - 1;

class WinogradOperand final : public LeftOperand {
 public:
  WinogradOperand(const Convolution& work, RangeCheck& check)
      : work_(work),
        check_(check),
        format_(format_of(work.weights)),
        groups_(ceil_div(work.vertical.outputs, kSide)),
        down_(ceil_div(groups_, kGroups)),
        across_(ceil_div(work.horizontal.outputs, kBlockRows)) {
    constexpr int64_t kPixels = kPoints * kGroups * kSpanAcross;
    const int64_t channel_steps = ceil_div(work.input.channels, step_k(format_));
    plan_.row_blocks = work.input.batch * down_ * across_;
    plan_.k_blocks = ceil_div(channel_steps, ceil_div(left_block_budget(), kPixels * kLeftStepBytes));
    const int64_t block_steps = ceil_div(channel_steps, plan_.k_blocks);
    pixel_bytes_ = left_stride_for(block_steps);
    plan_.most_tiles = 2 * kGroups;
    plan_.most_steps = kPoints * kTaps * block_steps;
    plan_.most_bytes = kPixels * pixel_bytes_;
    plan_.points = kPoints;
    mix_taps();
  }

  Plan plan() const override { return plan_; }

  void pack(int64_t row_block, int64_t k_block, std::byte* room, LeftBlock& left) const override {
    const Block block{.image = row_block / across_ / down_,
                      .groups = part_of(groups_, down_, row_block / across_ % down_),
                      .first_column = row_block % across_ * kBlockRows,
                      .channels = part_of(work_.input.channels, plan_.k_blocks, k_block, step_k(format_))};
    list_tiles(block, room, left);
    list_steps(block.channels, left);
    split(block, room, left);
  }

  // The level 2 cache has no room for it beside the points.
  Runs input_of(int64_t /*row_block*/, int64_t /*k_block*/) const override { return {}; }

 private:
  static constexpr int64_t kSide = Scheme::kTileSide;
  static constexpr int64_t kPoints = Scheme::kPoints;

  struct Block {
    int64_t image;
    Range groups;
    int64_t first_column;
    Range channels;
  };

  int64_t tap_lines() const { return lines_of(work_.input.channels, format_); }
  int64_t offset_of(int64_t point, int64_t group, int64_t x) const {
    return ((point * kGroups + group) * kSpanAcross + x) * pixel_bytes_;
  }

  // A point's weights are a sum of those of the window's three rows.
  void mix_taps() {
    std::array<std::array<float, kTaps>, kPoints> factors{};
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      Vectors<kTaps> unit{zero(), zero(), zero()};
      unit[tap] = splat(1);
      const Vectors<kPoints> points = Scheme::transform_weights(unit);
      for (int64_t point = 0; point < kPoints; ++point) {
        factors[point][tap] = hn::GetLane(points[point]);
        mixes_[point].total += std::abs(factors[point][tap]);
      }
    }
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        if (factors[point][tap] != 0) mixes_[point].add(tap * kTaps * tap_lines(), factors[point][tap]);
      }
    }
    // The first two points have read all the taps.
    for (int64_t point = 2; point < kPoints; ++point) mixes_[point].is_in_cache = true;
  }

  void list_tiles(const Block& block, const std::byte* room, LeftBlock& left) const {
    const int64_t height = work_.vertical.outputs;
    const int64_t width = work_.horizontal.outputs;
    left.stride = pixel_bytes_;
    left.tile_starts.clear();
    left.output_rows.clear();
    for (int64_t group = 0; group < block.groups.size(); ++group) {
      for (const int64_t x : {int64_t{0}, kAmxRows}) left.tile_starts.push_back(room + offset_of(0, group, x));
      const int64_t top = (block.groups.begin + group) * kSide;
      for (int64_t y = top; y < top + kSide; ++y) {
        for (int64_t x = block.first_column; x < block.first_column + kBlockRows; ++x)
          left.output_rows.push_back(y < height && x < width ? (block.image * height + y) * width + x
                                                             : LeftBlock::kNoRow);
      }
    }
  }

  void list_steps(Range channels, LeftBlock& left) const {
    const Range lines{lines_of(channels.begin, format_), lines_of(channels.end, format_)};
    left.step_offsets.clear();
    left.weight_lines.clear();
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t tap = 0; tap < kTaps; ++tap)
        left.add_steps(offset_of(point, 0, tap), tap * tap_lines(), lines, &mixes_[point]);
    }
  }

  // Rows count from the start of the padding. They wait in a ring, after the prologue, as [row][x][channels].
  HWY_INLINE void stage_row(const Block& block, int64_t row, MutableRows ring) const {
    const Images& input = work_.input;
    const int64_t y = row - work_.vertical.pad_before;
    const int64_t count = block.channels.size();
    for (int64_t column = 0; column < kSpanAcross; ++column) {
      const int64_t x = block.first_column + column - work_.horizontal.pad_before;
      float* to = ring.row(row % kPoints * kSpanAcross + column);
      if (y < 0 || y >= input.height || x < 0 || x >= input.width) {
        std::fill_n(to, count, 0.0F);
        continue;
      }
      const float* from = input.pixel(block.image, y, x) + block.channels.begin;
      for (int64_t i = 0; i < count; i += kLineFloats) prefetch(from + input.width * input.channels + i);
      read_channels(work_.prologue, block.image * input.channels + block.channels.begin, from, count, to);
    }
  }

  // Calls body(channel, points) for one column of the ring.
  template <class Body>
  static HWY_INLINE void transform(MutableRows ring, int64_t top, int64_t column, int64_t count, const Body& body) {
    std::array<const float*, kPoints> pixels;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kPoints; ++row) pixels[row] = ring.row((top + row) % kPoints * kSpanAcross + column);
    for_each_vector(count, [&](int64_t channel, auto lanes) {
      Vectors<kPoints> values;
      CLEAVE_UNROLL
      for (int64_t row = 0; row < kPoints; ++row) values[row] = lanes.load(pixels[row] + channel);
      body(channel, Scheme::transform_input(values));
    });
  }

  // The three taps across share their sums, so a point has one scale for all the columns of a group.
  static HWY_INLINE std::array<float, kPoints> scales_of(MutableRows ring, int64_t top, int64_t count,
                                                         Largest& overall) {
    Largest largest[kPoints];  // A std::array would be constructed without the instruction set.
    for (int64_t column = 0; column < kSpanAcross; ++column) {
      transform(ring, top, column, count, [&](int64_t /*channel*/, const Vectors<kPoints>& points) {
        CLEAVE_UNROLL
        for (int64_t point = 0; point < kPoints; ++point) largest[point].take(points[point]);
      });
    }
    std::array<float, kPoints> scales;
    CLEAVE_UNROLL
    for (int64_t point = 0; point < kPoints; ++point) {
      scales[point] = quantisation_step(largest[point].value());
      overall.take(largest[point]);
    }
    return scales;
  }

  HWY_FLATTEN void split(const Block& block, std::byte* room, LeftBlock& left) const {
    const int64_t count = block.channels.size();
    const int64_t stride = spread_stride(count);
    const Scratch memory(kPoints * (kSpanAcross + 1) * stride);
    const MutableRows ring{memory.data(), stride};
    const MutableRows pixel = ring.from(kPoints * kSpanAcross, 0);
    const bool is_integer = format_ == Format::kInt8x3;
    left.scales.resize(block.groups.size() * kPoints);
    Largest largest;
    for (int64_t group = 0; group < block.groups.size(); ++group) {
      const int64_t top = (block.groups.begin + group) * kSide;
      for (int64_t row = group == 0 ? 0 : kPoints - kSide; row < kPoints; ++row) stage_row(block, top + row, ring);
      std::array<float, kPoints> factors{};
      if (is_integer) {
        const std::array<float, kPoints> scales = scales_of(ring, top, count, largest);
        for (int64_t point = 0; point < kPoints; ++point) {
          factors[point] = 1 / scales[point];
          left.scales[group * kPoints + point] = scales[point] * mixes_[point].integer_scale();
        }
      }
      for (int64_t column = 0; column < kSpanAcross; ++column) {
        transform(ring, top, column, count, [&](int64_t channel, const Vectors<kPoints>& points) {
          store_vectors(points, pixel.data + channel, stride);
        });
        for (int64_t point = 0; point < kPoints; ++point) {
          std::byte* to = room + offset_of(point, group, column);
          is_integer ? quantise_row(pixel.row(point), count, splat(factors[point]), to)
                     : split_row(pixel.row(point), count, to, largest);
        }
      }
    }
    check_.note_operands(largest);
  }

  const Convolution& work_;
  RangeCheck& check_;
  Format format_;
  // Of one image.
  int64_t groups_;
  int64_t down_;
  int64_t across_;
  Plan plan_;
  int64_t pixel_bytes_;
  std::array<TapMix, kPoints> mixes_;
};

// With fewer channels the transforms cost what the products save, and in a smaller image the weights' transform does.
bool gains_from_winograd(const Convolution& work) {
  constexpr int64_t kFewestChannels = 128;
  constexpr int64_t kFewestRows = 32;
  if (work.upsamples || !is_dense_3x3(work, work.vertical) || !is_dense_3x3(work, work.horizontal) ||
      std::min(work.input.channels, work.output_channels) < kFewestChannels) {
    return false;
  }
  const int64_t width = work.horizontal.outputs;
  const bool fills_its_blocks = work.vertical.outputs >= kFewestRows && 5 * round_up(width, kBlockRows) <= 6 * width;
  return fills_its_blocks || work.extensions.tiles.at_any_size;
}

}  // namespace

Outcome convolve_by_winograd(const Convolution& given, const Linear& product, const Threads& threads) {
  if (!gains_from_winograd(given)) return Outcome::kDeclined;
  Convolution work = given;
  work.prologue.activation = as_exact_as(work.weights, work.prologue.activation);
  RangeCheck check;
  multiply(product, WinogradOperand(work, check), check, threads);
  return check.holds() ? Outcome::kDone : Outcome::kOutOfRange;
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
