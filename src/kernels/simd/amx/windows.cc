// The left operand of a convolution, without gathering its patches.
//
// A block is a rectangle of output pixels, in one image or several. The input pixels under it are split once, with
// their padding, and a tile of 16 outputs reads each tap from where its pixels lie.
//
// After a 2x upsampling, a 3x3 window covers only 2x2 stored pixels. So the outputs of each parity of row and column,
// called a phase, are a 2x2 convolution of the stored image by sums of the weights: 4/9 of the products.
#include "kernels/scratch.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/amx/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

// The input positions under some outputs of one axis, in whole strides.
int64_t span_of(const Window& window, int64_t outputs) { return round_up(window.reach(outputs), window.stride); }

// The blocks depend on the shapes alone. With integers each image of a block has one scale, so they change the
// rounding.
struct Grid {
  int64_t image_groups = 1;
  int64_t down = 1;
  int64_t across = 1;
  // Of the largest block.
  int64_t images = 1;
  int64_t height = 1;
  int64_t width = 1;
};

Grid choose_grid(const Convolution& work) {
  // Enough outputs to hide the splitting of the weights. With a stride their inputs would leave the cache too soon.
  const int64_t wanted = work.vertical.stride * work.horizontal.stride == 1 ? 512 : 256;
  const int64_t height = work.vertical.outputs;
  const int64_t width = work.horizontal.outputs;

  Grid grid;
  const int64_t widest = width <= 3 * kAmxRows ? width : std::max(2 * kAmxRows, wanted / height);
  grid.across = ceil_div(width, widest);
  grid.width = std::min(width, round_up(ceil_div(width, grid.across), kAmxRows));
  grid.across = ceil_div(width, grid.width);
  grid.down = ceil_div(height, ceil_div(wanted, grid.width));
  grid.height = ceil_div(height, grid.down);
  grid.image_groups = ceil_div(work.input.batch, std::max<int64_t>(wanted / (grid.height * grid.width), 1));
  grid.images = ceil_div(work.input.batch, grid.image_groups);
  return grid;
}

int64_t pixels_under(const Convolution& work, const Grid& grid) {
  return grid.images * span_of(work.vertical, grid.height) * span_of(work.horizontal, grid.width);
}

// One block, and where its pixels lie once they are split. Rows that are a vertical stride apart are stored together,
// so that outputs in neighbouring rows read at a fixed distance, as those within a row do. A tile may then run on into
// the next row, past a few places that belong to no output.
struct Block {
  int64_t pixel(int64_t image, int64_t y, int64_t x) const {
    return ((y % row_stride * images.size() + image) * (input_rows / row_stride) + y / row_stride) * input_columns + x;
  }

  Range images;
  Range rows;
  Range columns;
  int64_t row_stride;
  int64_t input_rows;
  int64_t input_columns;
  // The parity of its outputs' rows and columns, if there are phases.
  int64_t phase_y;
  int64_t phase_x;
};

class WindowOperand final : public LeftOperand {
 public:
  // With `has_phases`, `work` is the 3x3 convolution of the stored image, and each of its outputs stands for 2x2.
  WindowOperand(const Convolution& work, bool has_phases, const Grid& grid, RangeCheck& check)
      : work_(work),
        grid_(grid),
        check_(check),
        phases_(has_phases ? 2 : 1),
        format_(format_of(work.weights)),
        shift_(work.upsamples ? 1 : 0) {
    const int64_t channel_steps = ceil_div(work.input.channels, step_k(format_));
    const int64_t taps = work.vertical.size * work.horizontal.size;
    const int64_t pixels = pixels_under(work, grid);
    // The byte products of this many steps cannot overflow their sums.
    constexpr int64_t kMostSteps = 1000;
    const int64_t fitting = std::min(left_block_budget() / pixels / kLeftStepBytes, kMostSteps / taps);
    plan_.row_blocks = grid.image_groups * grid.down * grid.across * phases_ * phases_;
    plan_.shares_weights = !has_phases;
    plan_.k_blocks = ceil_div(channel_steps, std::max<int64_t>(fitting, 1));
    const int64_t block_steps = ceil_div(channel_steps, plan_.k_blocks);
    pixel_bytes_ = left_stride_for(block_steps);
    plan_.most_tiles = grid.images * grid.height * ceil_div(grid.width, kAmxRows);
    plan_.most_steps = taps * block_steps;
    // The last tile reads past its last output.
    plan_.most_bytes = (pixels + kAmxRows * work.horizontal.stride) * pixel_bytes_;
    if (has_phases) mix_taps();
  }

  Plan plan() const override { return plan_; }

  void pack(int64_t row_block, int64_t k_block, std::byte* room, LeftBlock& left) const override {
    const Block block = block_at(row_block);
    const Range channels = channels_of(k_block);
    std::vector<float> scales;
    for (int64_t image = 0; image < block.images.size(); ++image)
      scales.push_back(split_image(block, image, channels, room));
    list_tiles(block, room, scales, left);
    list_steps(block, channels, left);
  }

  Runs input_of(int64_t row_block, int64_t k_block) const override {
    const Block block = block_at(row_block);
    const auto [rows, columns] = inside(block);
    // Only whole pixels make runs.
    if (channels_of(k_block).size() != work_.input.channels || columns.size() <= 0) return {};
    const Rows pixels{work_.input.pixel(block.images.begin, rows.begin, columns.begin),
                      work_.input.width * work_.input.channels};
    return Runs::of_floats(pixels, rows.size(), columns.size() * work_.input.channels);
  }

 private:
  void mix_taps() {
    const int64_t tap_lines = lines_of(work_.input.channels, format_);
    for (int64_t index = 0; index < 4; ++index) {
      // They meet in one sum, so all have the scale of the largest.
      TapMix& mix = mixes_[index / 2][index % 2] = TapMix{.total = 4};
      for (int64_t y = 0; y <= index / 2; ++y) {
        for (int64_t x = 0; x <= index % 2; ++x) mix.add((y * work_.horizontal.size + x) * tap_lines, 1);
      }
    }
  }

  Block block_at(int64_t row_block) const {
    const int64_t index = row_block / phases_ / phases_;
    const int64_t left = index % grid_.across * grid_.width;
    const Range columns{left, std::min(left + grid_.width, work_.horizontal.outputs)};
    const Range rows = part_of(work_.vertical.outputs, grid_.down, index / grid_.across % grid_.down);
    return {.images = part_of(work_.input.batch, grid_.image_groups, index / grid_.across / grid_.down),
            .rows = rows,
            .columns = columns,
            .row_stride = work_.vertical.stride,
            .input_rows = span_of(work_.vertical, rows.size()),
            .input_columns = span_of(work_.horizontal, columns.size()),
            .phase_y = row_block / phases_ % phases_,
            .phase_x = row_block % phases_};
  }

  Range channels_of(int64_t k_block) const {
    return part_of(work_.input.channels, plan_.k_blocks, k_block, step_k(format_));
  }

  // The rows and columns of the stored input that lie under a block. Either may be empty.
  std::pair<Range, Range> inside(const Block& block) const {
    const auto along = [&](const Window& window, Range outputs, int64_t size) {
      const int64_t last = window.position(outputs.end - 1, window.size - 1);
      return Range{std::max<int64_t>(window.position(outputs.begin, 0), 0) >> shift_,
                   std::min((last >> shift_) + 1, size)};
    };
    return {along(work_.vertical, block.rows, work_.input.height),
            along(work_.horizontal, block.columns, work_.input.width)};
  }

  // No input under the block is larger, after the prologue.
  HWY_INLINE float bound_of(const Block& block, int64_t image, Range channels) const {
    const auto [rows, columns] = inside(block);
    const ChannelAffine& prologue = work_.prologue;
    const int64_t first_entry = image * work_.input.channels + channels.begin;
    Largest largest;
    Vector least = zero();
    Vector greatest = zero();
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; ++x) {
        const float* from = work_.input.pixel(image, y, x) + channels.begin;
        if (prologue.scale == nullptr) {
          largest.take(from, channels.size());
          continue;
        }
        for_each_vector(channels.size(), [&](int64_t i, auto lanes) {
          const Vector value = hn::MulAdd(lanes.load(from + i), lanes.load(prologue.scale + first_entry + i),
                                          lanes.load(prologue.shift + first_entry + i));
          largest.take(value);
          least = hn::Min(least, value);
          greatest = hn::Max(greatest, value);
        });
      }
    }
    check_.note_operands(largest);
    if (prologue.scale == nullptr) return largest.value();
    return largest_output(prologue.activation, hn::ReduceMin(Floats(), least), hn::ReduceMax(Floats(), greatest));
  }

  // Returns the scale of its integers.
  HWY_FLATTEN float split_image(const Block& block, int64_t index, Range channels, std::byte* room) const {
    const Images& input = work_.input;
    const int64_t image = block.images.begin + index;
    const bool is_integer = format_ == Format::kInt8x3;
    const float scale = is_integer ? quantisation_step(bound_of(block, image, channels)) : 1;
    const Vector factor = splat(1 / scale);
    const int64_t top = work_.vertical.position(block.rows.begin, 0);
    const int64_t left = work_.horizontal.position(block.columns.begin, 0);
    const int64_t bytes = ceil_div(channels.size(), step_k(format_)) * kLeftStepBytes;
    const Scratch normalised(work_.prologue.scale != nullptr ? channels.size() : 0);
    Largest largest;
    for (int64_t y = top; y < top + block.input_rows; ++y) {
      std::byte* to = room + block.pixel(index, y - top, 0) * pixel_bytes_;
      for (int64_t x = left; x < left + block.input_columns; ++x, to += pixel_bytes_) {
        if (y < 0 || y >= input.height << shift_ || x < 0 || x >= input.width << shift_) {
          for (int64_t i = 0; i < bytes; i += kLanes * sizeof(float)) store_words(hn::Zero(Words()), to + i, 0);
          continue;
        }
        const float* from = input.pixel(image, y >> shift_, x >> shift_) + channels.begin;
        if (work_.prologue.scale != nullptr) {
          read_channels(work_.prologue, image * input.channels + channels.begin, from, channels.size(),
                        normalised.data());
          from = normalised.data();
        }
        is_integer ? quantise_row(from, channels.size(), factor, to) : split_row(from, channels.size(), to, largest);
      }
    }
    check_.note_operands(largest);
    return phases_ > 1 ? scale * mixes_[1][1].integer_scale() : scale;
  }

  // Each tile starts at the first output that no earlier one covers.
  void list_tiles(const Block& block, const std::byte* room, const std::vector<float>& scales, LeftBlock& left) const {
    const int64_t stride = work_.horizontal.stride;
    left.stride = stride * pixel_bytes_;
    left.tile_starts.clear();
    left.output_rows.assign(plan_.most_tiles * kAmxRows, LeftBlock::kNoRow);
    left.scales.resize(left.output_rows.size());
    int64_t tile_start = -kAmxRows;
    for (int64_t image = 0; image < block.images.size(); ++image) {
      for (int64_t y = 0; y < block.rows.size(); ++y) {
        const int64_t first_place = block.pixel(image, y * block.row_stride, 0) / stride;
        const int64_t image_row = (block.images.begin + image) * work_.vertical.outputs + block.rows.begin + y;
        const int64_t first_output =
            ((image_row * phases_ + block.phase_y) * work_.horizontal.outputs + block.columns.begin) * phases_ +
            block.phase_x;
        for (int64_t x = 0; x < block.columns.size(); ++x) {
          if (first_place + x >= tile_start + kAmxRows) {
            tile_start = first_place + x;
            left.tile_starts.push_back(room + tile_start * left.stride);
          }
          const int64_t row = (left.tiles() - 1) * kAmxRows + first_place + x - tile_start;
          left.output_rows[row] = first_output + x * phases_;
          left.scales[row] = scales[image];
        }
      }
    }
    left.output_rows.resize(left.tiles() * kAmxRows);
  }

  // Along one axis: where the pixel of some taps lies from that of the window's start, and which taps those are.
  struct Reach {
    int64_t offset;
    Range taps;
  };

  Reach reach_of(const Window& window, int64_t phase, int64_t index) const {
    if (phases_ == 1) return {index * window.dilation, {index, index + 1}};
    return {phase + index, index == 0 ? Range{0, phase + 1} : Range{phase + 1, window.size}};
  }

  void list_steps(const Block& block, Range channels, LeftBlock& left) const {
    const int64_t tap_lines = lines_of(work_.input.channels, format_);
    const Range lines{lines_of(channels.begin, format_), lines_of(channels.end, format_)};
    const int64_t height = phases_ > 1 ? 2 : work_.vertical.size;
    const int64_t width = phases_ > 1 ? 2 : work_.horizontal.size;
    left.step_offsets.clear();
    left.weight_lines.clear();
    for (int64_t index = 0; index < height * width; ++index) {
      const Reach y = reach_of(work_.vertical, block.phase_y, index / width);
      const Reach x = reach_of(work_.horizontal, block.phase_x, index % width);
      const int64_t first_byte = block.pixel(0, y.offset, x.offset) * pixel_bytes_;
      const int64_t first_line = (y.taps.begin * work_.horizontal.size + x.taps.begin) * tap_lines;
      left.add_steps(first_byte, first_line, lines,
                     phases_ > 1 ? &mixes_[y.taps.size() - 1][x.taps.size() - 1] : nullptr);
    }
  }

  const Convolution& work_;
  Grid grid_;
  RangeCheck& check_;
  // Along each axis.
  int64_t phases_;
  Format format_;
  int shift_;
  Plan plan_;
  int64_t pixel_bytes_;
  // For phases: the sums of one or two taps down, by one or two across.
  std::array<std::array<TapMix, 2>, 2> mixes_;
};

// Gathered patches need no padding of each tap's channels, and have no pixels that few outputs read.
bool beats_gathering(const Convolution& work, const Grid& grid) {
  constexpr int64_t kMostTaps = 256;
  const int64_t taps = work.vertical.size * work.horizontal.size;
  const auto spans = static_cast<double>(span_of(work.vertical, grid.height)) *
                     static_cast<double>(span_of(work.horizontal, grid.width));
  const int64_t padded_channels = round_up(work.input.channels, step_k(format_of(work.weights)));
  return taps <= kMostTaps && 2 * work.input.channels >= padded_channels &&
         spans < 0.75 * static_cast<double>(taps * grid.height * grid.width);
}

// Each phase reads all the weights, so it needs enough outputs to hide that.
bool gains_from_phases(const Convolution& work) {
  constexpr int64_t kFewestPixels = 256;
  const auto keeps_size = [](const Window& window) {
    return window.size == 3 && window.stride == 1 && window.dilation == 1 && window.pad_before == 1 &&
           window.pad_after == 1;
  };
  return work.upsamples && keeps_size(work.vertical) && keeps_size(work.horizontal) &&
         work.input.batch * work.input.height * work.input.width >= kFewestPixels;
}

Convolution without_upsampling(Convolution work) {
  work.upsamples = false;
  work.vertical.outputs = work.input.height;
  work.horizontal.outputs = work.input.width;
  return work;
}

}  // namespace

Outcome convolve(const Convolution& work, const Linear& product, const Threads& threads) {
  if (const Outcome outcome = convolve_by_winograd(work, product, threads); outcome != Outcome::kDeclined)
    return outcome;
  const bool has_phases = gains_from_phases(work);
  Convolution windows = has_phases ? without_upsampling(work) : work;
  windows.prologue.activation = as_exact_as(work.weights, work.prologue.activation);
  const Grid grid = choose_grid(windows);
  if (!beats_gathering(windows, grid)) return Outcome::kDeclined;
  RangeCheck check;
  multiply(product, WindowOperand(windows, has_phases, grid, check), check, threads);
  return check.holds() ? Outcome::kDone : Outcome::kOutOfRange;
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
