// Grouped convolution: a small product for each group, which reads the input in place through one table of pixels.
// Its vectors take two terms at a time.
#include <array>

#include "kernels/scratch.h"
#include "kernels/simd/formats/register_tile.h"
#include "kernels/simd/program.h"
#include "kernels/simd/two_terms.h"
#include "operators/convolution/narrow_groups_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kMostVectors = kLanes == kPanel ? 3 : 2;

// The sizes of each group.
struct GroupSizes {
  explicit GroupSizes(const GroupedConvolution& work)
      : inputs(work.input.channels / work.groups),
        outputs(work.output_channels / work.groups),
        taps(work.vertical.size * work.horizontal.size),
        panel_floats(taps * inputs * kPanel),
        strips(ceil_div(outputs, kMostVectors * two_terms::kOutputs)) {}

  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  int64_t panel_floats;
  // Its outputs are cut into so many, each as wide as a tile.
  int64_t strips;
};

struct Strip {
  // Strips are numbered through the groups.
  Strip(const GroupSizes& sizes, int64_t index)
      : group(index / sizes.strips),
        columns(part_of(sizes.outputs, sizes.strips, index % sizes.strips, two_terms::kOutputs)) {}

  int64_t group;
  // Within the group.
  Range columns;
};

// One tap of the window, and the input under it for each pixel of a tile.
template <int64_t kPixels>
struct TileTap {
  int64_t index;
  std::array<const float*, kPixels> sources;
};

// One task: some output pixels, numbered through the batch, in tiles of kPixels.
template <int64_t kPixels>
class PixelBlock {
 public:
  PixelBlock(const GroupedConvolution& work, Range pixels)
      : work_(work),
        sizes_(work),
        pixels_(pixels),
        tiles_(ceil_div(pixels.size(), kPixels)),
        padding_(work.input.channels),
        taps_(tiles_ * sizes_.taps),
        tap_counts_(tiles_),
        packed_(sizes_.taps * ceil_div(sizes_.inputs, 2) * kMostVectors * kLanes) {
    std::fill_n(padding_.data(), work.input.channels, 0.0F);
    for (int64_t tile = 0; tile < tiles_; ++tile) list_taps(tile);
  }

  void run(Range strips) const {
    static constexpr std::array kByVectors{&PixelBlock::run_strip<1>, &PixelBlock::run_strip<2>,
                                           &PixelBlock::run_strip<kMostVectors>};
    for (int64_t index = strips.begin; index < strips.end; ++index) {
      const Strip strip(sizes_, index);
      (this->*kByVectors[ceil_div(strip.columns.size(), two_terms::kOutputs) - 1])(strip);
    }
    const Range channels{channels_of({sizes_, strips.begin}).begin, channels_of({sizes_, strips.end - 1}).end};
    run_program(work_.epilogue.program, {output().from(0, channels.begin), pixels_, channels});
  }

 private:
  using Tap = TileTap<kPixels>;
  template <int64_t kVectors>
  using Sums = std::array<std::array<Vector, kVectors>, kPixels>;

  template <int64_t kVectors, class Visit>
  static HWY_INLINE void for_each_sum(Sums<kVectors>& sums, const Visit& visit) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kPixels; ++i) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) visit(sums[i][v], i, v);
    }
  }

  MutableRows output() const { return MutableRows{work_.output, work_.output_channels}.from(pixels_.begin, 0); }
  Range channels_of(const Strip& strip) const {
    const int64_t first = strip.group * sizes_.outputs;
    return {first + strip.columns.begin, first + strip.columns.end};
  }
  const float* weights_at(int64_t group, int64_t column) const {
    const int64_t panel = group * ceil_div(sizes_.outputs, kPanel) + column / kPanel;
    return work_.weights + panel * sizes_.panel_floats + column % kPanel;
  }

  void list_taps(int64_t tile) {
    const Images& input = work_.input;
    const std::span taps(taps_.data() + tile * sizes_.taps, sizes_.taps);
    for (int64_t index = 0; index < sizes_.taps; ++index) {
      taps[index].index = index;
      taps[index].sources.fill(padding_.data());
    }
    const int64_t first = pixels_.begin + tile * kPixels;
    int64_t column = first % work_.horizontal.outputs;
    int64_t row = first / work_.horizontal.outputs % work_.vertical.outputs;
    int64_t image = first / work_.horizontal.outputs / work_.vertical.outputs;
    for (int64_t i = 0; i < std::min(kPixels, pixels_.end - first); ++i) {
      const Range rows = work_.vertical.taps_within(row, 0, input.height);
      const Range columns = work_.horizontal.taps_within(column, 0, input.width);
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        for (int64_t x = columns.begin; x < columns.end; ++x) {
          taps[y * work_.horizontal.size + x].sources[i] =
              input.pixel(image, work_.vertical.position(row, y), work_.horizontal.position(column, x));
        }
      }
      if (++column < work_.horizontal.outputs) continue;
      column = 0;
      if (++row < work_.vertical.outputs) continue;
      row = 0;
      ++image;
    }
    const auto is_padding = [&](const Tap& tap) { return std::ranges::count(tap.sources, padding_.data()) == kPixels; };
    tap_counts_.data()[tile] = std::ranges::remove_if(taps, is_padding).begin() - taps.begin();
  }

  template <int64_t kVectors>
  HWY_FLATTEN void run_strip(const Strip& strip) const {
    pack<kVectors>(strip);
    // The next strip's weights follow in memory.
    const float* next = weights_at(strip.group, round_up(strip.columns.end, kPanel));
    const int64_t lines = ceil_div(kVectors * two_terms::kOutputs, kPanel) * sizes_.panel_floats / kLineFloats;
    Prefetcher prefetcher({reinterpret_cast<const std::byte*>(next), lines}, nullptr,
                          tiles_ * sizes_.taps * (sizes_.inputs / 2));
    alignas(kLineBytes) std::array<float, kPixels * kVectors * kLanes> memory;
    const MutableRows sums{memory.data(), kVectors * kLanes};
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      sum_tile<kVectors>(tile, strip.group, prefetcher, sums);
      write(sums, tile * kPixels, channels_of(strip));
    }
  }

  // As [taps, pairs of inputs, kVectors]. An odd input is paired with zeros.
  template <int64_t kVectors>
  HWY_INLINE void pack(const Strip& strip) const {
    std::array<const float*, kVectors> starts;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v)
      starts[v] = weights_at(strip.group, strip.columns.begin + v * two_terms::kOutputs);
    float* to = packed_.data();
    const int64_t inputs = sizes_.inputs;
    for (int64_t tap = 0, taps = sizes_.taps; tap < taps; ++tap) {
      for (int64_t input = 0; input < inputs; input += 2) {
        CLEAVE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v, to += kLanes) {
          const float* line = starts[v] + (tap * inputs + input) * kPanel;
          store(input + 1 < inputs ? two_terms::load_weights(line) : two_terms::load_weights<1>(line), to);
        }
      }
    }
  }

  template <int64_t kVectors>
  HWY_INLINE void sum_tile(int64_t tile, int64_t group, Prefetcher& prefetcher, MutableRows to) const {
    Sums<kVectors> sums;
    for_each_sum<kVectors>(sums, [](Vector& sum, int64_t, int64_t) { sum = zero(); });
    const int64_t inputs = sizes_.inputs;
    const int64_t end = (group + 1) * inputs;
    for (const Tap& tap : std::span(taps_.data() + tile * sizes_.taps, tap_counts_.data()[tile])) {
      const float* weights = packed_.data() + tap.index * ceil_div(inputs, 2) * kVectors * kLanes;
      // A group reads a little of each pixel, which the hardware does not see as a stream.
      CLEAVE_UNROLL
      for (const float* source : tap.sources) prefetch(source + end + inputs - 1);
      int64_t channel = end - inputs;
      for (; channel + 1 < end; channel += 2, weights += kVectors * kLanes) {
        prefetcher.run_round<1>();
        add_products<kVectors, 2>(sums, weights, tap, channel);
      }
      if (channel < end) add_products<kVectors, 1>(sums, weights, tap, channel);
    }
    for_each_sum<kVectors>(sums, [&](Vector& sum, int64_t i, int64_t v) { store(sum, to.row(i) + v * kLanes); });
  }

  template <int64_t kVectors, size_t kTerms>
  static HWY_INLINE void add_products(Sums<kVectors>& sums, const float* weights, const Tap& tap, int64_t channel) {
    std::array<Vector, kVectors> line;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) line[v] = load(weights + v * kLanes);
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kPixels; ++i) {
      const Vector x = two_terms::splat_inputs<kTerms>(tap.sources[i] + channel);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(x, line[v], sums[i][v]);
    }
  }

  // Adds the even and the odd sums of a tile, and applies the epilogue but for its program.
  HWY_INLINE void write(Rows sums, int64_t first, Range channels) const {
    const Epilogue& epilogue = work_.epilogue;
    const Bounds bounds = epilogue.bounds;
    const Rows residual = Rows{epilogue.residual, work_.output_channels}.from(pixels_.begin + first, channels.begin);
    const MutableRows results = output().from(first, channels.begin);
    const int64_t count = std::min(kPixels, pixels_.size() - first);
    for_each_vector(channels.size(), [&](int64_t i, auto lanes) {
      const Vector bias = epilogue.bias != nullptr ? lanes.load(epilogue.bias + channels.begin + i) : zero();
      const int64_t second = channels.size() - i > two_terms::kOutputs ? kLanes : 0;
      for (int64_t pixel = 0; pixel < count; ++pixel) {
        const float* from = sums.row(pixel) + 2 * i;
        Vector value = hn::Add(two_terms::totals(load(from), load(from + second)), bias);
        if (residual.data != nullptr) value = hn::Add(value, lanes.load(residual.row(pixel) + i));
        lanes.store(clamp(value, bounds.low, bounds.high), results.row(pixel) + i);
      }
    });
  }

  const GroupedConvolution& work_;
  GroupSizes sizes_;
  Range pixels_;
  int64_t tiles_;
  Scratch padding_;
  // [tiles, taps]. A tile lists only the taps that are not padding for all its pixels.
  ScratchOf<Tap> taps_;
  ScratchOf<int64_t> tap_counts_;
  Scratch packed_;
};

template <int64_t kPixels>
void convolve_in_tiles(const GroupedConvolution& work, int64_t pixels, const Threads& threads) {
  // A block repays packing the weights, and the lines that its group reads stay in the cache for the next group.
  constexpr int64_t kMostPixels = 224;
  constexpr int64_t kFewestPixels = 96;
  const GroupSizes sizes(work);
  const int64_t cycles_a_pixel = sizes.taps * work.input.channels * ceil_div(sizes.outputs, two_terms::kOutputs) / 4;
  const int64_t wanted = threads.task_count(static_cast<double>(pixels) * static_cast<double>(cycles_a_pixel));
  const int64_t members = std::min(wanted, threads.width());
  int64_t blocks = ceil_div(pixels, kMostPixels);
  const bool shares_pixels = pixels >= members * kFewestPixels;
  if (shares_pixels) blocks = round_up(blocks, members);
  const int64_t strips = work.groups * sizes.strips;
  const int64_t parts = shares_pixels ? 1 : std::min(members, strips);
  threads.parallel_for(blocks * parts, [&](int64_t task) {
    PixelBlock<kPixels>(work, part_of(pixels, blocks, task % blocks, kPixels))
        .run(part_of(strips, parts, task / blocks));
  });
}

}  // namespace

void convolve_groups(const GroupedConvolution& work, const Threads& threads) {
  if (has_narrow_groups(work)) return convolve_narrow_groups(work, threads);
  const int64_t pixels = work.input.batch * work.vertical.outputs * work.horizontal.outputs;
  if constexpr (kLanes < kPanel) {
    convolve_in_tiles<6>(work, pixels, threads);
  } else if (work.horizontal.outputs % 7 == 0) {
    // Images are often 7 times a power of two wide.
    convolve_in_tiles<7>(work, pixels, threads);
  } else {
    convolve_in_tiles<8>(work, pixels, threads);
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
