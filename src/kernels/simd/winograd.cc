// The schedule of Winograd's method. A block of tiles is transformed once, and then multiplied by one strip of output
// channels after another: one matrix product for each point, followed by the output's transform.
#include "kernels/simd/winograd.h"

#include <hwy/cache_control.h>

#include <numeric>

#include "kernels/machine.h"
#include "kernels/simd/direct_cost.h"
#include "kernels/simd/formats/narrow_layers.h"
#include "kernels/simd/winograd_transforms.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

struct Plan {
  int64_t tile_blocks = 0;
  int64_t block_k = 0;
  int64_t strip_width = 0;
  // Whether the weights are transformed once for the whole call, and not again for each block of tiles.
  bool transforms_weights_first = false;
  // Whether the threads work on one block together, because there are too few for each to have its own.
  bool shares_blocks = false;
  // Whether the output bypasses the caches, which spares reading each of its lines first.
  bool streams_output = false;
};

// Transformed weights take four to seven times the room, so storing them pays only if they are used often and stay in
// the level 3 cache.
constexpr int64_t kMostStoredBytes = 20'000'000;
constexpr int64_t kFewestTilesForStoredWeights = 1024;
// The tiles of a block, as tuned on Zen 4 and Zen 5. Both are whole numbers of a kernel's six rows.
constexpr int64_t kLeastTiles = 48;
constexpr int64_t kTilesForFreshWeights = 132;
// Threads that share out a strip by tiles each transform its weights.
constexpr int64_t kFewestTilesOfAShare = 12;

Plan choose_plan(const Convolution& work, const ProductKernel& kernel, int64_t tiles, int64_t weights,
                 const Threads& threads) {
  const int64_t channels = work.input.channels;
  const int64_t weight_bytes = weights * kernel.panel_bytes(channels) * ceil_div(work.output_channels, kPanel);
  const int64_t tile_columns = kernel.block.strip_columns();
  Plan plan;
  plan.transforms_weights_first = tiles >= kFewestTilesForStoredWeights && weight_bytes <= kMostStoredBytes;
  plan.strip_width = std::max(tile_columns, (plan.transforms_weights_first ? 4 : 2) * kPanel);

  // Each block reads all the weights, or transforms them, so it needs enough tiles to hide that behind its products.
  const bool weights_are_near = weight_bytes <= 4 * machine().level2_bytes;
  const int64_t tiles_for_stored_weights = weights_are_near ? kLeastTiles : std::max(6 * kLanes, kLeastTiles);
  plan.tile_blocks = ceil_div(tiles, plan.transforms_weights_first ? tiles_for_stored_weights : kTilesForFreshWeights);
  // Threads that share a block need no more blocks, each of which transforms the weights again. But they pass the tiles
  // from core to core, and on Zen 5 each costs as much as the weights of so many output channels.
  constexpr int64_t kChannelsPerTile = 5;
  const int64_t more_blocks = round_up(plan.tile_blocks, threads.width()) - plan.tile_blocks;
  plan.shares_blocks = tiles < threads.width() ||
                       (plan.tile_blocks < 4 * threads.width() &&
                        more_blocks * work.output_channels > kChannelsPerTile * tiles * (threads.width() - 1));
  if (!plan.shares_blocks) plan.tile_blocks = round_up(plan.tile_blocks, threads.width());
  // Shares of so few tiles would each spend their time on transforming the same weights.
  if (plan.shares_blocks && tiles < kFewestTilesOfAShare * threads.width()) {
    const int64_t for_each_thread = round_up(ceil_div(work.output_channels, threads.width()), kPanel);
    plan.strip_width = std::min(plan.strip_width, std::max(for_each_thread, 2 * kPanel));
  }

  // The nine taps of a part and one row of its points fit the level 2 cache together.
  const int64_t deepest = std::min<int64_t>(machine().level2_floats() / 16 / std::max(tile_columns, 2 * kPanel), 256);
  const int64_t line = kLineBytes / kernel.left_element_bytes;
  plan.block_k = round_up(ceil_div(channels, ceil_div(channels, deepest)), line);

  constexpr int64_t kFloatsBeyondCaches = 6 << 20;
  const int64_t outputs = work.input.batch * work.vertical.outputs * work.horizontal.outputs * work.output_channels;
  const bool has_whole_lines = work.output_channels % kLineFloats == 0 &&
                               reinterpret_cast<uintptr_t>(work.output) % (kLineFloats * sizeof(float)) == 0;
  const bool is_final = work.epilogue.program.is_empty();
  plan.streams_output = kLanes == kLineFloats && outputs >= kFloatsBeyondCaches && has_whole_lines && is_final;
  return plan;
}

template <class Scheme>
class Winograd {
 public:
  Winograd(const Convolution& work, const Threads& threads)
      : work_(work),
        kernel_(kernel_for_layer({.k = work.input.channels,
                                  .columns = work.output_channels,
                                  .extensions = work.extensions,
                                  .weights = work.weights})),
        grid_(work, kTileSide),
        plan_(choose_plan(work, kernel_, grid_.count, kAllWeights, threads)),
        strips_(ceil_div(work.output_channels, plan_.strip_width)),
        k_blocks_(ceil_div(work.input.channels, plan_.block_k)),
        weight_point_stride_(spread_bytes(scales_offset() + plan_.strip_width * kFloatBytes)),
        all_weights_(plan_.transforms_weights_first ? strips_ * k_blocks_ * kAllWeights * weight_point_stride_ : 0) {}

  Outcome run(const Threads& threads) const {
    if (plan_.transforms_weights_first) {
      threads.parallel_for(strips_ * k_blocks_, [&](int64_t index) {
        for (int64_t row = 0; row < kWeights; ++row) transform_part(part(index), row, stored_weights(index, row));
      });
    }
    if (plan_.shares_blocks) {
      for (int64_t block = 0; block < plan_.tile_blocks; ++block) run_together(tiles_of(block), threads);
    } else {
      threads.parallel_for(plan_.tile_blocks, [&](int64_t block) { run_alone(tiles_of(block)); });
    }
    return check_.holds() ? Outcome::kDone : Outcome::kOutOfRange;
  }

 private:
  static constexpr int64_t kTileSide = Scheme::kTileSide;
  static constexpr int64_t kPoints = Scheme::kPoints;
  static constexpr int64_t kAllPoints = kPoints * kPoints;
  static constexpr int64_t kWeights = Scheme::kWeights;
  static constexpr int64_t kAllWeights = kWeights * kWeights;

  // The weights of one strip for one block of input channels. Parts are numbered in the order of their use.
  struct Part {
    Range inputs;
    Range outputs;

    int64_t panels() const { return ceil_div(outputs.size(), kPanel); }
  };

  Part part(int64_t index) const {
    const int64_t input = index % k_blocks_ * plan_.block_k;
    const int64_t output = index / k_blocks_ * plan_.strip_width;
    return {{input, std::min(input + plan_.block_k, work_.input.channels)},
            {output, std::min(output + plan_.strip_width, work_.output_channels)}};
  }

  // With integers, the weights of each point are followed by their columns' scales.
  int64_t scales_offset() const { return kernel_.panel_bytes(plan_.block_k) * plan_.strip_width / kPanel; }

  Range tiles_of(int64_t block) const { return part_of(grid_.count, plan_.tile_blocks, block); }

  TransformedTiles layout_for(Range tiles) const {
    const int64_t tile_stride = kernel_.row_bytes(plan_.block_k);
    const int64_t scales = kernel_.packs() ? tiles.size() * kFloatBytes : 0;
    const int64_t point_stride = spread_bytes(tiles.size() * tile_stride + scales);
    return {nullptr, plan_.block_k, tiles.size(), tile_stride, point_stride, kAllPoints * point_stride};
  }

  void run_alone(Range tiles) const {
    TransformedTiles inputs = layout_for(tiles);
    const ByteScratch memory(k_blocks_ * inputs.block_stride);
    inputs.data = memory.data();
    InputTransform<Scheme>(work_, kernel_, inputs).run(tiles, 0);
    for (int64_t strip = 0; strip < strips_; ++strip) run_strip(tiles, inputs, strip, {0, tiles.size()});
  }

  void run_together(Range tiles, const Threads& threads) const {
    TransformedTiles inputs = layout_for(tiles);
    const ByteScratch memory(k_blocks_ * inputs.block_stride);
    inputs.data = memory.data();
    threads.for_ranges(tiles.size(), 4 * kAllPoints * work_.input.channels / kLanes, [&](Range rows) {
      InputTransform<Scheme>(work_, kernel_, inputs)
          .run({tiles.begin + rows.begin, tiles.begin + rows.end}, rows.begin);
    });
    // The strips that are left over when each thread has had as many are shared out by tiles.
    const int64_t left_over = strips_ % threads.width();
    const int64_t whole = strips_ - left_over;
    const int64_t even_shares = threads.width() / std::gcd(threads.width(), left_over);
    const int64_t shares = std::clamp<int64_t>(tiles.size() / kFewestTilesOfAShare, 1, even_shares);
    threads.parallel_for(whole + left_over * shares, [&](int64_t task) {
      if (task < whole) return run_strip(tiles, inputs, task, {0, tiles.size()});
      run_strip(tiles, inputs, whole + (task - whole) / shares, part_of(tiles.size(), shares, (task - whole) % shares));
    });
  }

  // Row t is tap t of one of the part's panels.
  PackedRows taps_of(const Part& part, int64_t panel) const {
    const int64_t tap_stride = kernel_.panel_bytes(work_.input.channels);
    const int64_t first_tap = (part.outputs.begin / kPanel + panel) * Scheme::kWindow * Scheme::kWindow;
    return {work_.weights.panels + first_tap * tap_stride + kernel_.panel_bytes(part.inputs.begin), tap_stride};
  }

  std::byte* stored_weights(int64_t part_index, int64_t row) const {
    return all_weights_.data() + (part_index * kAllWeights + row * kWeights) * weight_point_stride_;
  }

  // Writes [point of the row][panel][input channel][kPanel].
  void transform_part(const Part& part, int64_t row, std::byte* to) const {
    const int64_t k = part.inputs.size();
    for (int64_t panel = 0; panel < part.panels(); ++panel) {
      const MutablePackedRows points{to + panel * kernel_.panel_bytes(k), weight_point_stride_};
      if (kernel_.packs()) {
        const MutableRows scales = as_floats({to + scales_offset(), weight_point_stride_});
        transform_and_pack(part, panel, row, points, scales.from(0, panel * kPanel));
      } else {
        transform_weights<Scheme>(work_.weights.format, row, taps_of(part, panel), k, as_floats(points));
      }
    }
  }

  // Each point gets scales of its own, since the points' magnitudes differ.
  void transform_and_pack(const Part& part, int64_t panel, int64_t row, MutablePackedRows points,
                          MutableRows scales) const {
    const int64_t k = part.inputs.size();
    const Scratch memory(kWeights * spread_stride(k * kPanel));
    const MutableRows floats{memory.data(), spread_stride(k * kPanel)};
    transform_weights<Scheme>(work_.weights.format, row, taps_of(part, panel), kernel_.lines(k), floats);
    const float* stored_scales = work_.weights.scales + part.outputs.begin + panel * kPanel;
    for (int64_t point = 0; point < kWeights; ++point) {
      float* point_scales = scales.row(point);
      kernel_.pack_panel(floats.row(point), k, points.row(point), point_scales);
      for (int64_t i = 0; i < kPanel; i += kLanes)
        store(hn::Mul(hn::Mul(load(point_scales + i), splat(0x1p-16F)), load(stored_scales + i)), point_scales + i);
    }
  }

  // `rows` counts within `tiles`.
  void run_strip(Range tiles, const TransformedTiles& inputs, int64_t strip, Range rows) const {
    const int64_t sum_point_stride = spread_stride(rows.size() * plan_.strip_width);
    const Scratch sums(kAllPoints * sum_point_stride);
    for (int64_t block = 0; block < k_blocks_; ++block) {
      multiply_part(rows, inputs, strip * k_blocks_ + block, {sums.data(), sum_point_stride});
    }
    const Range channels = part(strip * k_blocks_).outputs;
    TileGrid::Place place = grid_.place(tiles.begin + rows.begin);
    for (int64_t row = 0; row < rows.size(); ++row, place = grid_.after(place)) {
      if (row + 1 < rows.size()) prefetch_tile(grid_.after(place), channels);
      transform_output<Scheme>(work_, place, channels, {sums.data() + row * plan_.strip_width, sum_point_stride},
                               plan_.streams_output, check_);
    }
    if (plan_.streams_output) hwy::FlushStream();
    if (!work_.epilogue.program.is_empty())
      run_program_on_tiles(work_, kTileSide, {tiles.begin + rows.begin, tiles.begin + rows.end}, channels);
  }

  // A strip's share of each pixel is too short a run for the hardware to foresee.
  void prefetch_tile(const TileGrid::Place& place, Range channels) const {
    for (int64_t y = 0; y < kTileSide; ++y) {
      const int64_t row = place.image * work_.vertical.outputs + place.y * kTileSide + y;
      for (int64_t x = 0; x < kTileSide; ++x) {
        const int64_t pixel = (row * work_.horizontal.outputs + place.x * kTileSide + x) * work_.output_channels;
        for (int64_t channel = channels.begin; channel < channels.end; channel += kLineFloats) {
          if (!plan_.streams_output) prefetch(work_.output + pixel + channel);
          if (work_.epilogue.residual != nullptr) prefetch(work_.epilogue.residual + pixel + channel);
        }
      }
    }
  }

  // Row p of `sums` is point p, as [tile][output channel of the strip].
  void multiply_part(Range tiles, const TransformedTiles& inputs, int64_t index, MutableRows sums) const {
    const Part weights = part(index);
    const int64_t block = index % k_blocks_;
    const ByteScratch fresh_row(plan_.transforms_weights_first ? 0 : kWeights * weight_point_stride_);
    for (int64_t point = 0, transformed_row = -1; point < kAllPoints; ++point) {
      const int64_t row = Scheme::weight_of(point / kPoints);
      std::byte* row_weights = plan_.transforms_weights_first ? stored_weights(index, row) : fresh_row.data();
      if (!plan_.transforms_weights_first && std::exchange(transformed_row, row) != row)
        transform_part(weights, row, row_weights);

      const std::byte* right = row_weights + Scheme::weight_of(point % kPoints) * weight_point_stride_;
      BlockProduct product{.rows = tiles.size(),
                           .k = weights.inputs.size(),
                           .panels = weights.panels(),
                           .left = {inputs.row(block, tiles.begin) + point * inputs.point_stride, inputs.tile_stride},
                           .right = {right, kernel_.panel_bytes(weights.inputs.size())},
                           .row_scales = inputs.scales(block, tiles.begin).row(point),
                           .column_scales = reinterpret_cast<const float*>(right + scales_offset()),
                           .sums = {sums.row(point), plan_.strip_width}};
      if (kernel_.takes_ragged_columns)
        product.last_columns = round_up(weights.outputs.size(), kLanes) - (product.panels - 1) * kPanel;
      if (block > 0) product.addend = product.sums;
      product.lookahead =
          kernel_.block.lookahead_over(product.left.data + inputs.point_stride, tiles.size() * inputs.tile_stride);
      kernel_.block.multiply(product);
    }
  }

  const Convolution& work_;
  ProductKernel kernel_;
  TileGrid grid_;
  Plan plan_;
  int64_t strips_;
  int64_t k_blocks_;
  int64_t weight_point_stride_;
  ByteScratch all_weights_;
  mutable FiniteCheck check_;
};

// Costs are in multiply-adds. These are for taking an element through a transform, and for
// transforming the weights, which takes as long as multiplying them by a few tiles.
struct Costs {
  double transform;
  double weights_as_tiles;
};

Costs costs_of(const Convolution& work) {
  // The level 2 cache limits the weights' transform, so it does not gain from wider vectors as the products do.
  constexpr double kWeightsAsTiles = kLanes == 16 ? 15 : 5;
  return work.weights.format == &kFloat ? Costs{12, kWeightsAsTiles} : Costs{32, kWeightsAsTiles + 5};
}

template <class Scheme>
double cost_with(const Convolution& work, double weight_of_transforms = 1) {
  const auto inputs = static_cast<double>(work.input.channels);
  const auto outputs = static_cast<double>(round_up(work.output_channels, kPanel));
  const auto tiles = static_cast<double>(TileGrid(work, Scheme::kTileSide).count);
  const Costs costs = costs_of(work);
  const double per_point = tiles * (inputs * outputs + weight_of_transforms * costs.transform * (inputs + outputs));
  const double per_weight = costs.weights_as_tiles * inputs * outputs;
  return Scheme::kPoints * Scheme::kPoints * per_point + Scheme::kWeights * Scheme::kWeights * per_weight;
}

template <class Small, class Large>
Outcome convolve_with_either(const Convolution& work, const Threads& threads) {
  // Large tiles round more and need more cache, so a narrow win is not enough.
  // With few channels the time goes to the transforms, which they do not shorten.
  constexpr double kMargin = 0.9;
  constexpr int64_t kFewestChannels = 64;
  const bool may_be_large = work.weights.format == &kFloat && work.input.channels >= kFewestChannels;
  const bool is_large = may_be_large && cost_with<Large>(work) < kMargin * cost_with<Small>(work);
  return is_large ? Winograd<Large>(work, threads).run(threads) : Winograd<Small>(work, threads).run(threads);
}

// For a square window other than a dense 3x3.
template <int64_t kWindow, int64_t kStride>
Outcome convolve_if_faster(const Convolution& work, const Threads& threads) {
  using Tiny = MatrixScheme<2, kWindow, kStride>;
  using Small = MatrixScheme<4, kWindow, kStride>;
  const auto fits = [](const Window& window) {
    return window.size == kWindow && window.stride == kStride && window.dilation == 1;
  };
  if (!fits(work.vertical) || !fits(work.horizontal)) return Outcome::kDeclined;
  // A narrow layer gains less than these costs say, since its direct method gathers no patches. So the transforms count
  // for more.
  constexpr double kWeightOfTransforms = 2;
  const double tiny_cost = cost_with<Tiny>(work, kWeightOfTransforms);
  const double small_cost = cost_with<Small>(work, kWeightOfTransforms);
  if (direct_costs_at_most(work, std::min(tiny_cost, small_cost))) return Outcome::kDeclined;
  if (tiny_cost < small_cost) return Winograd<Tiny>(work, threads).run(threads);
  return Winograd<Small>(work, threads).run(threads);
}

Outcome convolve_other_window(const Convolution& work, const Threads& threads) {
  if (work.weights.format != &kFloat || work.upsamples || work.input.channels < kPanel) return Outcome::kDeclined;
  for (const auto method : {convolve_if_faster<3, 2>, convolve_if_faster<2, 1>, convolve_if_faster<5, 1>}) {
    if (const Outcome outcome = method(work, threads); outcome != Outcome::kDeclined) return outcome;
  }
  return Outcome::kDeclined;
}

}  // namespace

double winograd_cost(const Convolution& work) {
  if (work.upsamples) return cost_with<SmallUpsamplingTiles>(work);
  return std::min(cost_with<TinyTiles>(work), cost_with<SmallTiles>(work));
}

bool is_dense_3x3(const Convolution& work, const Window& window) {
  return window.size == kTaps && window.stride == 1 && window.dilation == 1 &&
         (!work.upsamples || window.pad_before == 1);
}

bool suits_winograd(const Convolution& work) {
  // The points are packed as they are computed, which only some formats can be.
  const ProductKernel kernel = product_kernel(work.weights.format, work.extensions);
  if (kernel.packs() && kernel.pack_panel == nullptr) return false;
  return is_dense_3x3(work, work.vertical) && is_dense_3x3(work, work.horizontal) && work.input.channels >= kPanel;
}

Outcome convolve_by_winograd(const Convolution& work, const Threads& threads) {
  if (!suits_winograd(work)) return convolve_other_window(work, threads);
  if (direct_costs_at_most(work, winograd_cost(work))) return Outcome::kDeclined;
  return convolve_on_best_tiles(work, threads);
}

Outcome convolve_on_best_tiles(const Convolution& work, const Threads& threads) {
  if (work.upsamples) return convolve_with_either<SmallUpsamplingTiles, LargeUpsamplingTiles>(work, threads);
  // With very few tiles, fewer points to transform the weights for are worth more multiplications.
  if (cost_with<TinyTiles>(work) < cost_with<SmallTiles>(work)) return Winograd<TinyTiles>(work, threads).run(threads);
  return convolve_with_either<SmallTiles, LargeTiles>(work, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
