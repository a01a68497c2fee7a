// The expanded image is several times as large as the input, and exists only as a few rows in the level 2 cache. A task
// takes a tile of the output: a band of rows, some columns and a slab of channels. Neighbouring bands expand the rows
// that they share twice, so small images are cut into slabs instead, and are then projected in a pass of their own.
#include "operators/separable/kernel.h"

#include <optional>

#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/depthwise.h"
#include "kernels/simd/nonzeros.h"
#include "kernels/simd/pairing.h"
#include "kernels/simd/program.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// A product of fewer pixels spends too long on reading its weights.
constexpr int64_t kFewestExpandedPixels = 96;

// The inputs under some outputs, without the padding.
Range inputs_under(const Window& window, Range outputs, int64_t size) {
  const Range read = window.positions(outputs);
  const int64_t begin = std::clamp<int64_t>(read.begin, 0, size);
  return {begin, std::clamp(read.end, begin, size)};
}

// The room for a task's rows, beside the weights and the output.
int64_t room_for_rows() { return machine().level2_floats() * 3 / 8; }

struct Tiling {
  int64_t bands = 1;
  int64_t column_parts = 1;
  int64_t slabs = 1;

  int64_t tiles_of_an_image() const { return bands * column_parts * slabs; }
};

// The floats that a tile holds for each channel, to compute this many rows at once.
int64_t floats_held(const SeparableConvolution& work, int64_t rows, int64_t columns) {
  const int64_t height = std::min(work.vertical.reach(rows), work.input.height);
  const int64_t width = std::min(work.horizontal.reach(columns), work.input.width);
  return height * width + rows * columns;
}

// It does not depend on the threads, since it sets the order in which the mean is summed.
int64_t count_column_parts(const SeparableConvolution& work) {
  constexpr int64_t kNarrowest = 4 * kDepthwisePixels;
  constexpr int64_t kSlab = 4 * kPanel;
  const int64_t channels = work.projection.is_present() ? work.channels : std::min(work.channels, kSlab);
  const int64_t floats_of_a_column = (work.vertical.reach(1) * work.horizontal.stride + 1) * channels;
  const int64_t widest = std::max(room_for_rows() / floats_of_a_column, kNarrowest);
  return ceil_div(work.horizontal.outputs, round_up(widest, kDepthwisePixels));
}

// Empty if there is a projection, and tiles of all the channels would not fit the cache or be too few.
std::optional<Tiling> choose_tiling(const SeparableConvolution& work, const Threads& threads) {
  const bool expands = work.expansion.is_present();
  const int64_t panels = ceil_div(work.channels, kPanel);
  Tiling tiling{.column_parts = count_column_parts(work)};
  const int64_t columns = ceil_div(work.horizontal.outputs, tiling.column_parts);
  const int64_t fewest_rows = std::min(std::max<int64_t>(kFewestExpandedPixels / columns, 1), work.vertical.outputs);
  const int64_t slabs = ceil_div(floats_held(work, fewest_rows, columns) * work.channels, room_for_rows());
  if (work.projection.is_present()) {
    const int64_t weights = work.channels * ((expands ? work.input.channels : 0) + work.projected_channels);
    if (slabs > 2 || weights > room_for_rows() / 2) return std::nullopt;
  } else if (expands) {
    tiling.slabs = std::min(slabs, ceil_div(panels, 2));
  }

  // No more than an eighth of the rows are expanded twice.
  const int64_t shared_rows = expands ? std::max<int64_t>(work.vertical.reach(1) - work.vertical.stride, 0) : 0;
  const int64_t least_band = std::max<int64_t>(8 * shared_rows / work.vertical.stride, 1);
  const int64_t most_bands = std::max<int64_t>(work.vertical.outputs / least_band, 1);
  const int64_t multiply_adds = (expands ? work.input.channels * work.vertical.stride * work.horizontal.stride : 0) +
                                2 * work.vertical.size * work.horizontal.size + work.projected_channels;
  const auto outputs = static_cast<double>(work.input.batch * work.vertical.outputs * work.horizontal.outputs);
  const int64_t wanted = std::min(
      threads.task_count(outputs * static_cast<double>(work.channels * multiply_adds) / (2 * kLanes)), threads.width());
  const auto is_enough = [&] {
    const int64_t tasks = work.input.batch * tiling.tiles_of_an_image();
    return tasks % wanted == 0 || tasks >= 4 * wanted;
  };
  while (!is_enough()) {
    if (tiling.bands < most_bands) {
      ++tiling.bands;
    } else if (work.projection.is_present()) {
      return std::nullopt;
    } else if (tiling.slabs < panels) {
      ++tiling.slabs;
    } else {
      break;
    }
  }
  return tiling;
}

// `first` counts pixels through the batch.
void project(const SeparableConvolution& work, const float* pixels, int64_t first, int64_t count,
             const Threads& threads) {
  Linear product{.rows = count,
                 .k = work.channels,
                 .columns = work.projected_channels,
                 .extensions = work.extensions,
                 .input = pixels,
                 .quantiser = work.projection.quantiser,
                 .weights = work.projection.weights,
                 .epilogue = work.projection.epilogue,
                 .output = work.output + first * work.projected_channels};
  if (product.epilogue.residual != nullptr) product.epilogue.residual += first * work.projected_channels;
  for (Operand& operand : product.epilogue.program.operands) {
    if (operand.rows > 1) operand.data += first * operand.columns;
  }
  linear(product, threads);
}

class SeparableTile {
 public:
  // `row_sums` is null, or has a row of channels for each part of each row of the output.
  SeparableTile(const SeparableConvolution& work, const Tiling& tiling, int64_t index, float* row_sums)
      : work_(work),
        image_(index / tiling.tiles_of_an_image()),
        rows_(part_of(work.vertical.outputs, tiling.bands, index / tiling.slabs / tiling.column_parts % tiling.bands)),
        column_part_(index / tiling.slabs % tiling.column_parts),
        columns_(part_of(work.horizontal.outputs, tiling.column_parts, column_part_, kDepthwisePixels)),
        channels_(part_of(work.channels, tiling.slabs, index % tiling.slabs, kPanel)),
        input_rows_(inputs_under(work.vertical, rows_, work.input.height)),
        input_columns_(inputs_under(work.horizontal, columns_, work.input.width)),
        rows_at_once_(count_rows_at_once()),
        ring_rows_(std::min(work.vertical.reach(rows_at_once_), input_rows_.size())),
        ring_(work.expansion.is_present() ? ring_rows_ * input_columns_.size() * channels_.size() : 0),
        unprojected_(work.projection.is_present() ? rows_at_once_ * columns_.size() * work.channels : 0),
        window_rows_(work.vertical.size),
        row_sums_(MutableRows{row_sums, tiling.column_parts * work.channels}.from(
            image_ * work.vertical.outputs, column_part_ * work.channels + channels_.begin)) {}

  void run() const {
    int64_t expanded_until = 0;
    for (int64_t top = rows_.begin; top < rows_.end; top += rows_at_once_) {
      const Range rows{top, std::min(top + rows_at_once_, rows_.end)};
      if (work_.expansion.is_present()) {
        const Range needed = inputs_under(work_.vertical, rows, work_.input.height);
        expand({std::max(needed.begin, expanded_until), needed.end});
        expanded_until = needed.end;
      }
      for (int64_t y = rows.begin; y < rows.end; ++y) convolve(y, destination(y, top));
      if (work_.projection.is_present()) project_rows(rows);
    }
  }

 private:
  // As many as fit, in steps of nearly equal size.
  int64_t count_rows_at_once() const {
    int64_t rows = 1;
    while (rows < rows_.size() && floats_held(work_, rows + 1, columns_.size()) * channels_.size() <= room_for_rows())
      ++rows;
    return ceil_div(rows_.size(), ceil_div(rows_.size(), rows));
  }

  int64_t first_pixel(int64_t y) const {
    return (image_ * work_.vertical.outputs + y) * work_.horizontal.outputs + columns_.begin;
  }

  int64_t place_in_ring(int64_t y) const { return (y - input_rows_.begin) % ring_rows_; }
  float* expanded_row(int64_t y) const {
    return ring_.data() + place_in_ring(y) * input_columns_.size() * channels_.size();
  }

  void expand(Range rows) const {
    const Images& input = work_.input;
    Linear product{.k = input.channels,
                   .columns = channels_.size(),
                   .extensions = work_.extensions,
                   .quantiser = work_.expansion.quantiser,
                   .weights = work_.expansion.weights,
                   .epilogue = work_.expansion.epilogue,
                   .is_slab = true};
    product.weights.panels += channels_.begin * input.channels * kFloatBytes;
    if (product.weights.block_scales != nullptr)
      product.weights.block_scales += channels_.begin * ceil_div(input.channels, kPairedBlock);
    if (product.epilogue.bias != nullptr) product.epilogue.bias += channels_.begin;
    for (Operand& operand : product.epilogue.program.operands) {
      if (operand.columns > 1) operand.data += channels_.begin;
    }
    const bool rows_adjoin = input_columns_.size() == input.width;
    for (int64_t y = rows.begin; y < rows.end && input_columns_.size() > 0;) {
      const int64_t count = rows_adjoin ? std::min(rows.end - y, ring_rows_ - place_in_ring(y)) : 1;
      product.rows = count * input_columns_.size();
      product.input = input.pixel(image_, y, input_columns_.begin);
      product.output = expanded_row(y);
      linear(product, CallingThread());
      y += count;
    }
  }

  MutableRows destination(int64_t y, int64_t top) const {
    if (work_.projection.is_present())
      return MutableRows{unprojected_.data(), work_.channels}.from((y - top) * columns_.size(), 0);
    return MutableRows{work_.output, work_.channels}.from(first_pixel(y), channels_.begin);
  }

  const float* source_row(int64_t y) const {
    if (y < 0 || y >= work_.input.height) return nullptr;
    if (work_.expansion.is_present()) return expanded_row(y);
    return work_.input.pixel(image_, y, input_columns_.begin) + channels_.begin;
  }

  void convolve(int64_t y, MutableRows output) const {
    for (int64_t tap = 0; tap < work_.vertical.size; ++tap)
      window_rows_.data()[tap] = source_row(work_.vertical.position(y, tap));
    const float* bias = work_.epilogue.bias;
    convolve_row({.inputs = std::span(window_rows_.data(), work_.vertical.size),
                  .input_columns = input_columns_,
                  .pixel_stride = work_.expansion.is_present() ? channels_.size() : work_.channels,
                  .horizontal = work_.horizontal,
                  .columns = columns_,
                  .channels = channels_.size(),
                  .weights = {work_.weights + channels_.begin, work_.channels},
                  .bias = bias != nullptr ? bias + channels_.begin : nullptr,
                  .bounds = work_.epilogue.bounds,
                  .output = output});
    run_program(work_.epilogue.program, {output, {first_pixel(y), first_pixel(y) + columns_.size()}, channels_});
    if (row_sums_.data != nullptr) sum_rows(output, columns_.size(), channels_.size(), row_sums_.row(y));
  }

  void project_rows(Range rows) const {
    const int64_t at_once = columns_.size() == work_.horizontal.outputs ? rows.size() : 1;
    for (int64_t y = rows.begin; y < rows.end; y += at_once)
      project(work_, destination(y, rows.begin).data, first_pixel(y), at_once * columns_.size(), CallingThread());
  }

  const SeparableConvolution& work_;
  int64_t image_;
  Range rows_;
  int64_t column_part_;
  Range columns_;
  Range channels_;
  Range input_rows_;
  Range input_columns_;
  int64_t rows_at_once_;
  int64_t ring_rows_;
  Scratch ring_;
  Scratch unprojected_;
  ScratchOf<const float*> window_rows_;
  MutableRows row_sums_;
};

void convolve_tiles(const SeparableConvolution& work, const Tiling& tiling, const Threads& threads) {
  const int64_t sums_of_an_image = work.mean != nullptr ? work.vertical.outputs * tiling.column_parts : 0;
  const Scratch sums(work.input.batch * sums_of_an_image * work.channels);
  threads.parallel_for(work.input.batch * tiling.tiles_of_an_image(), [&](int64_t index) {
    SeparableTile(work, tiling, index, work.mean != nullptr ? sums.data() : nullptr).run();
  });
  if (work.mean == nullptr) return;
  const Vector pixels = splat(static_cast<float>(work.vertical.outputs * work.horizontal.outputs));
  for (int64_t image = 0; image < work.input.batch; ++image) {
    float* mean = work.mean + image * work.channels;
    sum_rows({sums.data() + image * sums_of_an_image * work.channels, work.channels}, sums_of_an_image, work.channels,
             mean);
    for_each_vector(work.channels,
                    [&](int64_t i, auto lanes) { lanes.store(hn::Div(lanes.load(mean + i), pixels), mean + i); });
  }
}

// A tile's size depends on the threads, so the whole products decide.
SeparableConvolution with_pairs_chosen(SeparableConvolution work) {
  const auto choose = [&](SeparableConvolution::Pointwise& stage, Linear product, FunctionRef<double()> density) {
    product.extensions = work.extensions;
    product.weights = stage.weights;
    product = paired_if_faster(product, density);
    stage.weights = product.weights;
    stage.quantiser = product.quantiser;
  };
  const Images& input = work.input;
  const int64_t inputs = input.batch * input.height * input.width;
  const int64_t outputs = input.batch * work.vertical.outputs * work.horizontal.outputs;
  choose(work.expansion, {.rows = inputs, .k = input.channels, .columns = work.channels},
         [&] { return sample_density({input.data, input.channels}, inputs, input.channels); });
  // The depthwise result does not exist yet. A Relu leaves about half of it.
  choose(work.projection, {.rows = outputs, .k = work.channels, .columns = work.projected_channels},
         [&] { return work.epilogue.bounds.low == 0 ? 0.5 : 1; });
  work.extensions.pairs = Pairs::kNever;
  return work;
}

void convolve_in_passes(const SeparableConvolution& work, const Threads& threads) {
  if (const std::optional<Tiling> tiling = choose_tiling(work, threads)) return convolve_tiles(work, *tiling, threads);

  const int64_t pixels = work.input.batch * work.vertical.outputs * work.horizontal.outputs;
  const Scratch unprojected(pixels * work.channels);
  SeparableConvolution first_pass = work;
  first_pass.projection = {};
  first_pass.projected_channels = 0;
  first_pass.output = unprojected.data();
  convolve_in_passes(first_pass, threads);
  project(work, unprojected.data(), 0, pixels, threads);
}

}  // namespace

void convolve_separably(const SeparableConvolution& work, const Threads& threads) {
  convolve_in_passes(with_pairs_chosen(with_a_column_as_a_row(work)), threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
