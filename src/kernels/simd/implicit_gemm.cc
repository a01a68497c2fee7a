// A task takes a rectangle of the output. If that reads padding or has a prologue, the pixels under it are first
// copied, once each. The weights stay in the level 2 cache, and each row of the rectangle goes past them.
#include "kernels/simd/implicit_gemm.h"

#include "kernels/machine.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/formats/narrow_layers.h"
#include "kernels/simd/output_block.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// In floats. The weights get as much again.
int64_t room_for_pixels() { return machine().level2_floats() / 4; }

// Whether the layer has so little work that fetching ahead and looking for zeros would cost more than they save.
bool is_small(const Linear& product) {
  constexpr int64_t kMostMultiplyAdds = 2 << 20;
  return product.rows * product.k * round_up(product.columns, kPanel) <= kMostMultiplyAdds;
}

// Whether the taps of a row of the window lie apart.
bool is_dilated(const Convolution& work) { return work.horizontal.dilation > 1 && work.horizontal.size > 1; }

bool suits_dilated_rows(const Convolution& work) {
  // The sums pass through memory after each row of the window.
  constexpr int64_t kShortestPartOfK = 32;
  if (work.vertical.size > 1 && work.horizontal.size * work.input.channels < kShortestPartOfK) return false;
  // A rectangle that reads padding copies all the pixels between its taps.
  const int64_t reach = work.horizontal.reach(1);
  return reach <= 4 * work.horizontal.outputs &&
         reach <= room_for_pixels() / work.input.channels / work.vertical.reach(1);
}

// Of the output.
struct Rectangle {
  int64_t image;
  Range rows;
  Range columns;
};

class ImplicitGemm {
 public:
  ImplicitGemm(const Convolution& work, const Linear& product)
      : work_(work),
        input_(work.input),
        product_(product),
        kernel_(kernel_for_layer(product, work.vertical.size * (is_dilated(work) ? work.horizontal.size : 1))),
        is_small_(is_small(product)) {}

  void run(const Threads& threads) const {
    const int64_t width = work_.horizontal.outputs;
    const int64_t height = work_.vertical.outputs;
    const int64_t column_floats = work_.horizontal.stride * input_.channels;
    // Rectangles of a few rows copy few of them twice.
    const int64_t fewest_rows = std::min<int64_t>(height, 4);
    const int64_t widest = std::min(room_for_pixels() / (work_.vertical.reach(fewest_rows) * column_floats),
                                    room_for_pixels() / work_.output_channels);
    const int64_t column_parts = ceil_div(width, std::max(widest, 4 * kernel_.tile_rows));
    const int64_t row_floats = work_.vertical.stride * ceil_div(width, column_parts) * column_floats;
    const int64_t tallest = std::max(room_for_pixels() / row_floats, fewest_rows);

    const double cycles = static_cast<double>(product_.rows) * static_cast<double>(product_.k * product_.columns) /
                          static_cast<double>(kernel_.multiply_adds_per_cycle);
    const int64_t wanted = ceil_div(threads.task_count(cycles), input_.batch);
    const int64_t bands = std::min(round_up(ceil_div(height, tallest), ceil_div(wanted, column_parts)), height);
    const int64_t parts = std::max(column_parts, std::min(ceil_div(wanted, bands), ceil_div(width, kNarrowest)));
    threads.parallel_for(input_.batch * bands * parts, [&](int64_t task) {
      convolve({.image = task / parts / bands,
                .rows = part_of(height, bands, task / parts % bands),
                .columns = part_of(width, parts, task % parts)});
    });
  }

  // A narrower row leaves the product too few tiles.
  static constexpr int64_t kNarrowest = 24;

 private:
  void convolve(const Rectangle& area) const {
    const Range rows = work_.vertical.positions(area.rows);
    const Range columns = work_.horizontal.positions(area.columns);
    const bool is_inside =
        rows.begin >= 0 && rows.end <= input_.height && columns.begin >= 0 && columns.end <= input_.width;
    if (is_inside && work_.prologue.scale == nullptr) {
      const Rows pixels{input_.pixel(area.image, rows.begin, columns.begin), input_.width * input_.channels};
      for (int64_t y = area.rows.begin; y < area.rows.end; ++y) multiply_row(area, y, pixels);
      return;
    }

    const int64_t stride = spread_stride(columns.size() * input_.channels);
    const Scratch memory(rows.size() * stride);
    const MutableRows pixels{memory.data(), stride};
    int64_t copied = rows.begin;
    for (int64_t y = area.rows.begin; y < area.rows.end; ++y) {
      const Range needed = work_.vertical.positions({y, y + 1});
      for (copied = std::max(copied, needed.begin); copied < needed.end; ++copied)
        copy_row(area.image, copied, columns, pixels.row(copied - rows.begin));
      multiply_row(area, y, pixels);
    }
  }

  void copy_row(int64_t image, int64_t y, Range columns, float* to) const {
    const int64_t channels = input_.channels;
    const bool has_row = y >= 0 && y < input_.height;
    const int64_t begin = std::clamp<int64_t>(0, columns.begin, columns.end);
    const int64_t end = has_row ? std::clamp(input_.width, begin, columns.end) : begin;
    const auto place_of = [&](int64_t x) { return to + (x - columns.begin) * channels; };
    std::fill(to, place_of(begin), 0.0F);
    std::fill(place_of(end), place_of(columns.end), 0.0F);
    if (begin == end) return;
    if (work_.prologue.scale == nullptr)
      return copy_floats(input_.pixel(image, y, begin), (end - begin) * channels, place_of(begin));
    const int64_t row_start = (image * input_.height + y) * input_.width;
    read_pixels(work_.prologue, input_, {row_start + begin, row_start + end}, {0, channels},
                {place_of(begin), channels});
  }

  // `pixels` has the rows under the rectangle.
  void multiply_row(const Rectangle& area, int64_t y, Rows pixels) const {
    const float* first_patch = pixels.row((y - area.rows.begin) * work_.vertical.stride);
    const PackedRows patches = as_packed(Rows{first_patch, work_.horizontal.stride * input_.channels});
    const Runs window_rows{work_.vertical.size, work_.vertical.dilation * pixels.stride * kFloatBytes};
    const int64_t first = (area.image * work_.vertical.outputs + y) * work_.horizontal.outputs + area.columns.begin;
    const Range rows{first, first + area.columns.size()};
    if (is_dilated(work_)) return multiply_dilated_row(rows, patches, window_rows);
    const PackedBlock left{.rows = patches, .runs = window_rows};
    if (is_small_) return multiply_cached_rows(product_, kernel_, rows, left);
    output_block(rows, /*is_cut=*/false).compute_and_fetch(left, new_inputs(area, y + 1));
  }

  // Each tap is a run. Runs must be evenly spaced, so each row of the window is a part of K.
  void multiply_dilated_row(Range rows, PackedRows patches, Runs window_rows) const {
    const Runs taps{work_.horizontal.size, work_.horizontal.dilation * input_.channels * kFloatBytes};
    const int64_t k = work_.horizontal.size * input_.channels;
    const OutputBlock output = output_block(rows, /*is_cut=*/window_rows.count > 1);
    for (int64_t row = 0; row < window_rows.count; ++row)
      output.accumulate({.rows = patches.from(0, row * window_rows.stride), .runs = taps}, {row * k, (row + 1) * k},
                        {});
  }

  OutputBlock output_block(Range rows, bool is_cut) const {
    return {product_, kernel_,
            rows,     {0, product_.columns},
            is_cut,   MutableRows{work_.output, product_.columns}.from(rows.begin, 0)};
  }

  // The input's rows that a row of the output is the first to read. They are one run only if the rectangle is as wide
  // as the image.
  std::span<const std::byte> new_inputs(const Rectangle& area, int64_t y) const {
    if (area.columns.size() < work_.horizontal.outputs) return {};
    const auto end_of = [&](int64_t row) {
      return input_.pixel(area.image,
                          std::clamp<int64_t>(work_.vertical.positions({row, row + 1}).end, 0, input_.height), 0);
    };
    return std::as_bytes(std::span(end_of(y - 1), end_of(y)));
  }

  const Convolution& work_;
  Images input_;
  const Linear& product_;
  ProductKernel kernel_;
  bool is_small_;
};

}  // namespace

Outcome convolve_by_implicit_gemm(const Convolution& work, const Linear& product, const Threads& threads) {
  const Window& horizontal = work.horizontal;
  const bool has_even_runs = work.weights.format == &kFloat && !work.upsamples;
  const bool weights_stay_cached = product.k * round_up(product.columns, kPanel) <= room_for_pixels();
  // Gathering the patches of a small layer or a first one costs more than low tiles do.
  constexpr int64_t kNarrowestForShortRuns = 8;
  const bool has_short_runs = is_small(product) || work.input.channels < kPanel;
  const int64_t narrowest = has_short_runs ? kNarrowestForShortRuns : ImplicitGemm::kNarrowest;
  if (!has_even_runs || (is_dilated(work) && !suits_dilated_rows(work)) || !weights_stay_cached ||
      horizontal.outputs < narrowest || work.vertical.size * horizontal.size == 1) {
    return Outcome::kDeclined;
  }
  ImplicitGemm(work, product).run(threads);
  return Outcome::kDone;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
