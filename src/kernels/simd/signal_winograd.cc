// A tile has four outputs. A window of more than five taps is cut into groups of four, so that the transformed inputs
// of one tile's second group are those of the next tile's first. Each input is then transformed once, and the rows of
// a point's product overlap in memory. With a dilation of d, every d-th pixel belongs to the same dense signal, which
// is a phase. A block has all the phases if it can, so that its pixels are one run of memory. With a stride of s,
// s neighbouring pixels count as the channels of one, and so do s taps.
#include "kernels/simd/signal_winograd.h"

#include <utility>

#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/direct_cost.h"
#include "kernels/simd/product_kernel.h"
#include "kernels/simd/program.h"
#include "kernels/simd/toom_cook.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kSignalTile = 4;

// Runs of memory of about the same size, for a series of products to fetch in turn.
class FetchList {
 public:
  void add(const float* data, int64_t floats) { runs_[count_++] = std::span(data, floats); }

  // Each run gets the same number of the parts, as nearly as can be.
  std::span<const float> part(int64_t parts, int64_t index) const {
    for (int64_t run = 0; run < count_; ++run) {
      const Range share = part_of(parts, count_, run);
      if (index >= share.end) continue;
      const Range floats = part_of(std::ssize(runs_[run]), share.size(), index - share.begin);
      return runs_[run].subspan(floats.begin, floats.size());
    }
    return {};
  }

 private:
  // The input, the output, a residual and a program's operands.
  std::array<std::span<const float>, 3 + abi::kMostOperands> runs_;
  int64_t count_ = 0;
};

int64_t dense_taps(const Window& window) { return ceil_div(window.size, window.stride); }

// The taps of the window that are among the last of their groups. Only they have a weight at infinity.
int64_t taps_at_infinity(const Window& window, int64_t group_taps) {
  const int64_t group = group_taps * window.stride;
  return window.size / group * window.stride + std::max<int64_t>(window.size % group - (group - window.stride), 0);
}

// Of the longest phase.
int64_t count_signal_tiles(const Window& window) { return ceil_div(window.outputs, kSignalTile * window.dilation); }

template <int64_t kGroupTaps>
class SignalWinograd {
 public:
  explicit SignalWinograd(const Convolution& work)
      : work_(work),
        window_(work.horizontal),
        channels_(window_.stride * work.input.channels),
        groups_(ceil_div(dense_taps(window_), kGroupTaps)),
        panels_(ceil_div(work.output_channels, kPanel)),
        panel_floats_(groups_ * channels_ * kPanel),
        is_deep_(tiles_that_fit(kPoints) < kMostTiles / 2 && panels_ > kStripPanels),
        sum_panels_(is_deep_ ? std::min(panels_, kMostSumPanels) : kStripPanels),
        weights_(kPoints * panels_ * panel_floats_) {}

  Outcome run(const Threads& threads) const {
    threads.for_ranges(panels_ * groups_, 4 * kPoints * channels_ * kPanel / kLanes, [&](Range parts) {
      for (int64_t part = parts.begin; part < parts.end; ++part) transform_group(part / groups_, part % groups_);
    });
    const int64_t tiles = count_signal_tiles(window_);
    const int64_t fitting = tiles_that_fit(is_deep_ ? 1 : kPoints);
    const int64_t phases = window_.dilation <= fitting / kFewestTilesOfAPhase ? window_.dilation : 1;
    const int64_t phase_parts = window_.dilation / phases;
    const int64_t signals = work_.input.batch * work_.input.height * phase_parts;
    int64_t blocks = ceil_div(tiles, fitting / phases);
    if (signals % threads.width() != 0 && blocks > 1) blocks = std::min(round_up(blocks, threads.width()), tiles);
    // A short signal is shared out by its output channels, though each share then transforms the inputs again.
    const int64_t shares = signals * blocks % threads.width() == 0 || signals * blocks > 2 * threads.width()
                               ? 1
                               : std::min(threads.width(), ceil_div(panels_, kStripPanels));
    const int64_t cycles = ceil_div(tiles, blocks) * phases * kPoints * panels_ * panel_floats_ / shares / (2 * kLanes);
    threads.for_ranges(signals * blocks * shares, cycles, [&](Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t index = task / shares;
        const Block block{.row = index / phase_parts / blocks,
                          .phases = part_of(window_.dilation, phase_parts, index % phase_parts),
                          .tiles = part_of(tiles, blocks, index / phase_parts % blocks)};
        run_block(block, part_of(panels_, shares, task % shares, kStripPanels));
      }
    });
    return check_.holds() ? Outcome::kDone : Outcome::kOutOfRange;
  }

 private:
  static constexpr WinogradMatrices<kSignalTile, kGroupTaps> kMatrices{};
  static constexpr int64_t kPoints = kMatrices.kPoints;
  static constexpr int64_t kStripPanels = kLanes == kPanel ? 4 : 2;
  // With fewer, too many inputs would be transformed for two blocks.
  static constexpr int64_t kFewestTilesOfAPhase = 6;

  static constexpr int64_t kMostTiles = 96;
  static constexpr int64_t kMostSumPanels = 16;

  // The same tiles of one phase or of all. Rows are numbered through the batch.
  struct Block {
    int64_t row;
    Range phases;
    Range tiles;
  };

  // The tiles of a block, if this many points of their inputs are to fill up to half of the level 2 cache.
  int64_t tiles_that_fit(int64_t points) const {
    return std::clamp(machine().level2_floats() / 2 / points / channels_, kMostTiles / 4, kMostTiles);
  }

  // The first output of a tile, which is also where its window starts in the padded input.
  int64_t start_of(int64_t phase, int64_t tile) const { return phase + tile * kSignalTile * window_.dilation; }
  bool has_all_phases(const Block& block) const { return block.phases.size() == window_.dilation; }
  // Numbered through the batch. The block has all the phases.
  Range outputs_of(const Block& block) const {
    const int64_t first = block.row * window_.outputs;
    return {first + start_of(0, block.tiles.begin), first + std::min(start_of(0, block.tiles.end), window_.outputs)};
  }

  // The weights are [point][panel][group][input channel][kPanel].
  float* weights_of(int64_t point, int64_t panel) const {
    return weights_.data() + (point * panels_ + panel) * panel_floats_;
  }

  HWY_FLATTEN void transform_group(int64_t panel, int64_t group) const {
    const int64_t floats = channels_ * kPanel;
    const int64_t stored = window_.size * work_.input.channels * kPanel;
    const int64_t first = group * kGroupTaps * floats;
    const float* from = reinterpret_cast<const float*>(work_.weights.panels) + panel * stored;
    const MutableRows to{weights_of(0, panel) + group * floats, panels_ * panel_floats_};
    for (int64_t i = 0; i < floats; i += kLanes) {
      const auto read = [&](int64_t tap) {
        const int64_t at = first + tap * floats + i;
        return at < stored ? load(from + at) : zero();
      };
      apply_matrix<kMatrices.weights>(read, [&](int64_t point, Vector sum) { store(sum, to.row(point) + i); });
    }
  }

  // Copies `count` pixels of a phase through the prologue, with their padding.
  HWY_FLATTEN void gather_pixels(const Block& block, int64_t first, int64_t count, float* to) const {
    const int64_t channels = work_.input.channels;
    Window pixels = window_;
    pixels.size = count * window_.stride;
    const Range inside = pixels.taps_within(first, 0, work_.input.width);
    const ChannelAffine& affine = work_.prologue;
    const int64_t entry = block.row / work_.input.height * channels;
    for (int64_t pixel = inside.begin; pixel < inside.end; ++pixel) {
      const float* from = work_.input.pixel(0, block.row, pixels.position(first, pixel));
      float* row = to + pixel * channels;
      for_each_vector(channels, [&](int64_t i, auto lanes) {
        Vector x = lanes.load(from + i);
        if (affine.scale != nullptr)
          x = hn::MulAdd(x, lanes.load(affine.scale + entry + i), lanes.load(affine.shift + entry + i));
        lanes.store(x, row + i);
      });
    }
    activate(affine.activation, MutableRows{to + inside.begin * channels, channels}, inside.size(), channels);
    std::fill(to, to + inside.begin * channels, 0.0F);
    std::fill(to + inside.end * channels, to + pixels.size * channels, 0.0F);
  }

  // Row p of `points` becomes point p, as [tile][phase][input channel]. A few tiles at a time pass through the level 1
  // cache.
  HWY_FLATTEN void transform_inputs(const Block& block, int64_t phase, MutableRows points) const {
    const int64_t at_once = std::max<int64_t>(1024 / channels_, 4);
    const Scratch pixels((at_once * kSignalTile + kPoints) * channels_);
    const int64_t end = block.tiles.end + groups_ - 1;
    for (int64_t first = block.tiles.begin; first < end; first += at_once) {
      const int64_t tiles = std::min(at_once, end - first);
      gather_pixels(block, start_of(phase, first), (tiles - 1) * kSignalTile + kPoints, pixels.data());
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const Rows from{pixels.data() + tile * kSignalTile * channels_, channels_};
        const int64_t place = (first + tile - block.tiles.begin) * block.phases.size() + phase - block.phases.begin;
        const MutableRows to{points.data + place * channels_, points.stride};
        for_each_vector(channels_, [&](int64_t i, auto lanes) {
          apply_matrix<kMatrices.inputs>([&](int64_t pixel) { return lanes.load(from.row(pixel) + i); },
                                         [&](int64_t point, Vector sum) { lanes.store(sum, to.row(point) + i); });
        });
      }
    }
  }

  // Row p of `sums` is point p, as [tile][phase][column of the strip].
  HWY_FLATTEN void transform_outputs(const Block& block, int64_t phase, Range columns, Rows sums) const {
    const int64_t first = start_of(phase, block.tiles.begin);
    const int64_t count = std::min(block.tiles.size() * kSignalTile,
                                   ceil_div(std::max<int64_t>(window_.outputs - first, 0), window_.dilation));
    if (count == 0) return;
    const int64_t first_pixel = block.row * window_.outputs + first;
    const int64_t offset = first_pixel * work_.output_channels + columns.begin;
    const MutableRows output{work_.output + offset, window_.dilation * work_.output_channels};
    const Epilogue& epilogue = work_.epilogue;
    const Rows residual = Rows{epilogue.residual, output.stride}.from(0, offset);
    const Bounds bounds = epilogue.bounds;
    Vector probe = zero();
    for (int64_t top = 0; top < count; top += kSignalTile) {
      const int64_t place = top / kSignalTile * block.phases.size() + phase - block.phases.begin;
      const Rows from{sums.data + place * sum_panels_ * kPanel, sums.stride};
      for_each_vector(columns.size(), [&](int64_t i, auto lanes) {
        const Vector bias = epilogue.bias != nullptr ? lanes.load(epilogue.bias + columns.begin + i) : zero();
        const auto finish = [&](int64_t pixel, Vector sum) {
          if (top + pixel >= count) return;
          probe = FiniteCheck::add(probe, sum);
          sum = hn::Add(sum, bias);
          if (residual.data != nullptr) sum = hn::Add(sum, lanes.load(residual.row(top + pixel) + i));
          lanes.store(clamp(sum, bounds.low, bounds.high), output.row(top + pixel) + i);
        };
        apply_matrix<kMatrices.outputs>([&](int64_t point) { return load(from.row(point) + i); }, finish);
      });
    }
    check_.note(probe);
    if (epilogue.program.is_empty() || has_all_phases(block)) return;
    const ScratchOf<int64_t> places(count);
    for (int64_t pixel = 0; pixel < count; ++pixel) places.data()[pixel] = first_pixel + pixel * window_.dilation;
    run_program(epilogue.program, {output, {first_pixel, first_pixel + count}, columns, places.data()});
  }

  // What the block's epilogue touches, and then the input of the next block.
  FetchList memory_after(const Block& block) const {
    FetchList list;
    const Range outputs = outputs_of(block);
    const Epilogue& epilogue = work_.epilogue;
    const auto add_like_output = [&](const float* tensor) {
      if (tensor == nullptr || tensor == work_.input.data) return;
      list.add(tensor + outputs.begin * work_.output_channels, outputs.size() * work_.output_channels);
    };
    add_like_output(work_.output);
    add_like_output(epilogue.residual);
    for (const Operand& operand : epilogue.program.operands) {
      if (operand.repeats == 1 && operand.rows >= outputs.end && operand.columns > 1) add_like_output(operand.data);
    }
    const int64_t next = std::max<int64_t>(window_.position(start_of(0, block.tiles.end), window_.size - 1), 0);
    if (next < work_.input.width)
      list.add(work_.input.pixel(0, block.row, next),
               std::min(outputs.size() * window_.stride, work_.input.width - next) * work_.input.channels);
    return list;
  }

  // The weights at infinity may end in zeros, which a single run leaves out.
  int64_t depth_of(int64_t point, const Runs& runs) const {
    if (runs.count == 1 && point == kPoints - 1) return taps_at_infinity(window_, kGroupTaps) * work_.input.channels;
    return groups_ / runs.count * channels_;
  }

  void run_block(const Block& block, Range panels) const {
    const int64_t rows = block.tiles.size() * block.phases.size();
    const int64_t to_next_tile = block.phases.size() * channels_;
    const int64_t input_stride = spread_stride((block.tiles.size() + groups_ - 1) * to_next_tile);
    const int64_t sum_stride = spread_stride(rows * sum_panels_ * kPanel);
    const Scratch inputs(kPoints * input_stride);
    const Scratch sums(kPoints * sum_stride);
    for (int64_t phase = block.phases.begin; phase < block.phases.end; ++phase)
      transform_inputs(block, phase, {inputs.data(), input_stride});

    // A narrow layer's weights stay in the cache, and it is the pixels that it would wait for.
    const bool fetches_pixels =
        has_all_phases(block) && kPoints * panels_ * panel_floats_ <= machine().level2_floats() / 2;
    const FetchList pixels = fetches_pixels ? memory_after(block) : FetchList();
    const int64_t products = ceil_div(panels.size(), kStripPanels) * kPoints;
    // With one phase, a row's groups adjoin.
    const Runs runs{block.phases.size() > 1 ? groups_ : 1, to_next_tile * kFloatBytes};
    const ProductRoutine& routine = float_kernel().block;
    int64_t done = 0;
    for (int64_t first = panels.begin; first < panels.end; first += sum_panels_) {
      const int64_t end = std::min(first + sum_panels_, panels.end);
      for (int64_t point = 0; point < kPoints; ++point) {
        const float* after_point = point + 1 < kPoints ? weights_of(point + 1, first) : weights_of(0, end);
        for (int64_t panel = first; panel < end; panel += kStripPanels, ++done) {
          const int64_t width = std::min(kStripPanels, end - panel);
          const float* next = panel + width < end ? weights_of(point, panel + width) : after_point;
          const std::span<const float> wanted =
              fetches_pixels ? pixels.part(products, done) : std::span(next, width * panel_floats_);
          routine.multiply({.rows = rows,
                            .k = depth_of(point, runs),
                            .panels = width,
                            .left = as_packed(Rows{inputs.data() + point * input_stride, channels_}),
                            .runs = runs,
                            .right = as_packed(Rows{weights_of(point, panel), panel_floats_}),
                            .sums = {sums.data() + point * sum_stride + (panel - first) * kPanel, sum_panels_ * kPanel},
                            .lookahead = routine.lookahead_over(wanted.data(), std::ssize(wanted) * kFloatBytes)});
        }
      }
      finish(block, {first * kPanel, std::min(end * kPanel, work_.output_channels)}, {sums.data(), sum_stride});
    }
  }

  void finish(const Block& block, Range columns, Rows sums) const {
    for (int64_t phase = block.phases.begin; phase < block.phases.end; ++phase)
      transform_outputs(block, phase, columns, sums);
    if (!has_all_phases(block)) return;
    const Range outputs = outputs_of(block);
    run_program(
        work_.epilogue.program,
        {MutableRows{work_.output, work_.output_channels}.from(outputs.begin, columns.begin), outputs, columns});
  }

  const Convolution& work_;
  Window window_;
  int64_t channels_;
  int64_t groups_;
  int64_t panels_;
  int64_t panel_floats_;
  // If so, the cache holds one point of the inputs at a time, which meets many panels before the next point does.
  bool is_deep_;
  int64_t sum_panels_;
  Scratch weights_;
  mutable FiniteCheck check_;
};

// Costs are in multiply-adds, as in the method for images.
template <int64_t kGroupTaps>
Outcome convolve_signal_if_faster(const Convolution& work, const Threads& threads) {
  // Two taps save so little that a narrow layer must be judged more strictly.
  constexpr double kTransform = kGroupTaps == 2 ? 24 : 12;
  constexpr double kWeightsAsTiles = kLanes == 16 ? 32 : 16;
  const Window& window = work.horizontal;
  const auto rows = static_cast<double>(work.input.batch * work.input.height);
  const auto inputs = static_cast<double>(window.stride * work.input.channels);
  const auto outputs = static_cast<double>(round_up(work.output_channels, kPanel));
  // Fewer tiles than this leave the product waiting for its weights.
  constexpr int64_t kFewestTiles = 6;
  const double tiles = rows * static_cast<double>(window.dilation * std::max(count_signal_tiles(window), kFewestTiles));
  const auto groups = static_cast<double>(ceil_div(dense_taps(window), kGroupTaps));
  constexpr double kPoints = WinogradMatrices<kSignalTile, kGroupTaps>::kPoints;
  const auto at_infinity = static_cast<double>(taps_at_infinity(window, kGroupTaps) * work.input.channels);
  const double depth = (kPoints - 1) * groups * inputs + (window.dilation == 1 ? at_infinity : groups * inputs);
  const double cost = (tiles + kWeightsAsTiles) * depth * outputs + kPoints * tiles * kTransform * (inputs + outputs);
  if (direct_costs_at_most(work, cost)) return Outcome::kDeclined;
  return SignalWinograd<kGroupTaps>(work).run(threads);
}

// A window that slides only down an image is a dilated one along all of its pixels. If it is as wide as the image, each
// row counts as one pixel. Any other work is returned as it is.
Convolution with_columns_as_phases(Convolution work) {
  const Window across = work.horizontal;
  const bool spans_rows = across.size == work.input.width && across.dilation == 1 && across.pad_before == 0 &&
                          across.pad_after == 0 && work.prologue.scale == nullptr;
  if (work.vertical.size == 1 || work.vertical.stride != 1 || !(across.reads_each_input_once() || spans_rows))
    return work;
  const int64_t phases = across.outputs;
  work.input.channels *= across.size;
  work.input.width = std::exchange(work.input.height, 1) * phases;
  work.horizontal = std::exchange(work.vertical, {});
  for (int64_t Window::* length : {&Window::dilation, &Window::pad_before, &Window::pad_after, &Window::outputs})
    work.horizontal.*length *= phases;
  return work;
}

}  // namespace

Outcome convolve_signal_by_winograd(const Convolution& given, const Threads& threads) {
  const Convolution work = with_columns_as_phases(given);
  const Window& window = work.horizontal;
  const int64_t taps = dense_taps(window);
  if (work.weights.format != &kFloat || work.upsamples || !work.vertical.reads_each_input_once() ||
      (window.stride > 1 && window.dilation > 1) || taps < 2 || work.input.channels < kPanel) {
    return Outcome::kDeclined;
  }
  if (taps == 2) return convolve_signal_if_faster<2>(work, threads);
  if (taps == 3) return convolve_signal_if_faster<3>(work, threads);
  if (taps == 5) return convolve_signal_if_faster<5>(work, threads);
  return convolve_signal_if_faster<kSignalTile>(work, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
