// The two-dimensional transforms of Winograd's method, between tensors and matrices with one layer for each point.
#pragma once

#include <utility>

#include "kernels/scratch.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/finite_check.h"
#include "kernels/simd/formats/int16.h"
#include "kernels/simd/product_kernel.h"
#include "kernels/simd/program.h"
#include "kernels/simd/winograd_schemes.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Tiles are numbered along rows, then down, then through the batch.
struct TileGrid {
  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  TileGrid(const Convolution& work, int64_t tile_side)
      : across(ceil_div(work.horizontal.outputs, tile_side)),
        down(ceil_div(work.vertical.outputs, tile_side)),
        count(work.input.batch * down * across) {}

  Place place(int64_t tile) const { return {tile / across / down, tile / across % down, tile % across}; }
  // The next tile's, without the divisions.
  Place after(const Place& place) const {
    if (place.x + 1 < across) return {place.image, place.y, place.x + 1};
    return place.y + 1 < down ? Place{place.image, place.y + 1, 0} : Place{place.image + 1, 0, 0};
  }

  int64_t across;
  int64_t down;
  int64_t count;
};

// Transformed tiles as [block of channels][point][tile][channel], which is the order in which they are multiplied.
// With integers, the tiles of each point are followed by their scales. The strides are in bytes.
struct TransformedTiles {
  std::byte* data;
  int64_t block_k;
  int64_t tiles;
  int64_t tile_stride;
  int64_t point_stride;
  int64_t block_stride;

  std::byte* row(int64_t block, int64_t tile) const { return data + block * block_stride + tile * tile_stride; }
  // Row p is for point p.
  MutableRows scales(int64_t block, int64_t tile) const {
    return as_floats({row(block, tiles), point_stride}).from(0, tile);
  }
};

// Walks along a row of tiles, and reads their pixels where they lie if it can. Otherwise those under the current tile
// wait in a ring of columns, taken through the prologue, so each is read once for each row of tiles that covers it.
template <class Scheme>
class InputTransform {
 public:
  InputTransform(const Convolution& work, const ProductKernel& kernel, const TransformedTiles& result)
      : work_(work),
        kernel_(kernel),
        result_(result),
        reads_in_place_(work.prologue.scale == nullptr && (kMasksLoads || work.input.channels % kLanes == 0)),
        pixel_stride_(spread_stride(work.input.channels)),
        ring_(reads_in_place_ ? 0 : kSpan * kSpan * pixel_stride_),
        zeros_(reads_in_place_ ? kSpan * work.input.channels : 0),
        points_(kernel.packs() ? kPoints * kPoints * spread_stride(result.block_k) : 0) {
    if (reads_in_place_) {
      std::fill_n(zeros_.data(), kSpan * work.input.channels, 0.0F);
      return;
    }
    // Lanes past the last channel are transformed too, though never multiplied. Denormals there would be slow.
    for (int64_t pixel = 0; pixel < kSpan * kSpan; ++pixel) {
      std::fill_n(ring_.data() + pixel * pixel_stride_ + work.input.channels, pixel_stride_ - work.input.channels,
                  0.0F);
    }
  }

  // The first of the tiles goes to `first_row` of the result.
  void run(Range tiles, int64_t first_row) const {
    const TileGrid grid(work_, Scheme::kTileSide);
    TileGrid::Place place = grid.place(tiles.begin);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, place = grid.after(place)) {
      const bool continues = tile > tiles.begin && place.x > 0;
      transform(reads_in_place_ ? find(place) : stage(place, continues), first_row + tile - tiles.begin);
    }
  }

 private:
  static constexpr int64_t kSpan = Scheme::kSpan;
  static constexpr int64_t kPoints = Scheme::kPoints;
  static constexpr int64_t kPadding = -1;
  // Only AVX-512 masks a load at no cost.
  static constexpr bool kMasksLoads = kLanes == kPanel;

  // The pixels under a tile. One lies at its row plus its column's offset, unless that is kPadding.
  struct Square {
    std::array<const float*, kSpan> rows;
    std::array<int64_t, kSpan> columns;
  };

  HWY_INLINE Square find(const TileGrid::Place& place) const {
    const Images& input = work_.input;
    const int64_t top = place.y * Scheme::kAdvance - work_.vertical.pad_before;
    const int64_t left = place.x * Scheme::kAdvance - work_.horizontal.pad_before;
    const int64_t first = std::clamp<int64_t>(left, 0, input.width);
    Square square;
    for (int64_t i = 0; i < kSpan; ++i) {
      const bool has_row = top + i >= 0 && top + i < input.height;
      square.rows[i] = has_row ? input.pixel(place.image, top + i, first) : zeros_.data();
      square.columns[i] = left + i >= 0 && left + i < input.width ? (left + i - first) * input.channels : kPadding;
    }
    return square;
  }

  int64_t ring_offset(int64_t column) const { return column % kSpan * kSpan * pixel_stride_; }

  // With `continues`, the ring has the columns that this tile shares with the one before.
  Square stage(const TileGrid::Place& place, bool continues) const {
    const Images& input = work_.input;
    // Columns count from the start of the padding.
    const int64_t left = place.x * Scheme::kAdvance;
    Square square;
    for (int64_t row = 0; row < kSpan; ++row) {
      square.rows[row] = ring_.data() + row * pixel_stride_;
      square.columns[row] = ring_offset(left + row);
      const int64_t y = place.y * Scheme::kAdvance + row - work_.vertical.pad_before;
      for (int64_t column = left + (continues ? kSpan - Scheme::kAdvance : 0); column < left + kSpan; ++column) {
        const int64_t x = column - work_.horizontal.pad_before;
        float* to = ring_.data() + ring_offset(column) + row * pixel_stride_;
        if (y < 0 || y >= input.height || x < 0 || x >= input.width) {
          std::fill_n(to, input.channels, 0.0F);
          continue;
        }
        const float* from = input.pixel(place.image, y, x);
        // The same pixel of the next tile. The hardware's prefetcher does not keep up with so many short runs.
        for (int64_t i = 0; i < input.channels; i += kLineFloats)
          prefetch(from + Scheme::kAdvance * input.channels + i);
        read_channels(work_.prologue, place.image * input.channels, from, input.channels, to);
      }
    }
    return square;
  }

  void transform(const Square& square, int64_t result_row) const {
    for (int64_t first = 0, block = 0; first < work_.input.channels; first += result_.block_k, ++block) {
      const Range channels{first, std::min(first + result_.block_k, work_.input.channels)};
      const MutablePackedRows result{result_.row(block, result_row), result_.point_stride};
      const MutableRows points =
          kernel_.packs() ? MutableRows{points_.data(), spread_stride(result_.block_k)} : as_floats(result);
      transform_channels(square, channels, points);
      if (kernel_.packs())
        kernel_.pack_rows({}, points, kPoints * kPoints, channels.size(), result, result_.scales(block, result_row));
    }
  }

  // Row p of `result` is point p.
  HWY_FLATTEN void transform_channels(const Square& square, Range channels, MutableRows result) const {
    const std::array<const float*, kSpan> rows = square.rows;
    // The next tile's new pixels, in runs too many and too short for the hardware's prefetcher.
    const int64_t ahead = reads_in_place_ ? Scheme::kAdvance * work_.input.channels : 0;
    for (int64_t channel = channels.begin; channel < channels.end; channel += kLanes) {
      const auto mask = hn::FirstN(Floats(), static_cast<size_t>(std::min(channels.end - channel, kLanes)));
      const auto read = [&](const float* from) {
        return kMasksLoads ? hn::MaskedLoad(mask, Floats(), from) : load(from);
      };
      std::array<Vectors<kSpan>, kPoints> halfway;
      CLEAVE_UNROLL
      for (int64_t x = 0; x < kSpan; ++x) {
        Vectors<kSpan> pixels;
        if (square.columns[x] == kPadding) {
          CLEAVE_UNROLL
          for (int64_t y = 0; y < kSpan; ++y) pixels[y] = zero();
        } else {
          const int64_t offset = square.columns[x] + channel;
          CLEAVE_UNROLL
          for (int64_t y = 0; y < kSpan; ++y) pixels[y] = read(rows[y] + offset);
          if (x >= kSpan - Scheme::kAdvance && ahead > 0) {
            CLEAVE_UNROLL
            for (int64_t y = 0; y < kSpan; ++y) prefetch(rows[y] + offset + ahead);
          }
        }
        const Vectors<kPoints> points = Scheme::transform_input(pixels);
        CLEAVE_UNROLL
        for (int64_t y = 0; y < kPoints; ++y) halfway[y][x] = points[y];
      }
      float* to = result.data + channel - channels.begin;
      CLEAVE_UNROLL
      for (int64_t y = 0; y < kPoints; ++y) to = store_vectors(Scheme::transform_input(halfway[y]), to, result.stride);
    }
  }

  const Convolution& work_;
  const ProductKernel& kernel_;
  TransformedTiles result_;
  bool reads_in_place_;
  int64_t pixel_stride_;
  Scratch ring_;
  // What a row of padding reads in place.
  Scratch zeros_;
  // One block of one tile, on its way to be packed.
  Scratch points_;
};

// One row of points for one vector of a panel. Row t of `taps` is tap t, whose floats `read` gives.
template <class Scheme, int64_t kRow, class Read>
HWY_INLINE Vectors<Scheme::kWeights> transform_taps(PackedRows taps, const Read& read) {
  constexpr int64_t kWindow = Scheme::kWindow;
  Vectors<kWindow> halfway;
  CLEAVE_UNROLL
  for (int64_t x = 0; x < kWindow; ++x) {
    Vectors<kWindow> column;
    CLEAVE_UNROLL
    for (int64_t y = 0; y < kWindow; ++y) column[y] = read(taps.row(y * kWindow + x));
    halfway[x] = Scheme::transform_weights(column)[kRow];
  }
  return Scheme::transform_weights(halfway);
}

// Transforms some lines of a panel for one row of points. Row p of `points` is point p. A line of pairs becomes two of
// floats, which are 65,536 times too large. They are unpacked here, since a pass of its own would double the traffic.
template <class Scheme, int64_t kRow>
HWY_FLATTEN void transform_weights_row(const NumberFormat* format, PackedRows taps, int64_t lines, MutableRows points) {
  if (format == &kFloat) {
    const auto read = [](const std::byte* from) { return load_as(Floats(), from); };
    for (int64_t i = 0; i < lines * kPanel; i += kLanes)
      store_vectors(transform_taps<Scheme, kRow>({taps.data + i * kFloatBytes, taps.stride}, read), points.data + i,
                    points.stride);
  } else if constexpr (Scheme::kSuitsInt16) {
    const auto read_first = [](const std::byte* from) { return first_of_pairs(load_as(Integers(), from)); };
    const auto read_second = [](const std::byte* from) { return second_of_pairs(load_as(Integers(), from)); };
    for (int64_t i = 0; i < lines * kPanel; i += kLanes) {
      const PackedRows pairs{taps.data + i * kFloatBytes, taps.stride};
      float* to = points.data + i + i / kPanel * kPanel;
      store_vectors(transform_taps<Scheme, kRow>(pairs, read_first), to, points.stride);
      store_vectors(transform_taps<Scheme, kRow>(pairs, read_second), to + kPanel, points.stride);
    }
  }
}

template <class Scheme, int64_t kRow = 0>
void transform_weights(const NumberFormat* format, int64_t row, PackedRows taps, int64_t lines, MutableRows points) {
  if (row == kRow) {
    transform_weights_row<Scheme, kRow>(format, taps, lines, points);
  } else if constexpr (kRow + 1 < Scheme::kWeights) {
    transform_weights<Scheme, kRow + 1>(format, row, taps, lines, points);
  }
}

// Writes some output channels of one tile, through the epilogue but for its program. Row p of `sums` holds them for
// point p.
template <class Scheme>
HWY_FLATTEN void transform_output(const Convolution& work, const TileGrid::Place& place, Range channels, Rows sums,
                                  bool streams, FiniteCheck& check) {
  constexpr int64_t kPoints = Scheme::kPoints;
  constexpr int64_t kTileSide = Scheme::kTileSide;
  const int64_t height = std::min(kTileSide, work.vertical.outputs - place.y * kTileSide);
  const int64_t width = std::min(kTileSide, work.horizontal.outputs - place.x * kTileSide);
  const int64_t pixel_stride = work.output_channels;
  const int64_t row_stride = work.horizontal.outputs * pixel_stride;
  const int64_t corner = (place.image * work.vertical.outputs + place.y * kTileSide) * row_stride +
                         place.x * kTileSide * pixel_stride + channels.begin;
  const Bounds bounds = work.epilogue.bounds;
  const float* biases = work.epilogue.bias;
  const float* residual = work.epilogue.residual;
  float* output = work.output;
  Vector probe = zero();

  for_each_vector(channels.size(), [&](int64_t channel, auto lanes) {
    std::array<Vectors<kPoints>, kTileSide> halfway;
    CLEAVE_UNROLL
    for (int64_t x = 0; x < kPoints; ++x) {
      const Vectors<kTileSide> pixels =
          Scheme::transform_output(load_vectors<kPoints>(sums.row(x) + channel, kPoints * sums.stride));
      CLEAVE_UNROLL
      for (int64_t y = 0; y < kTileSide; ++y) halfway[y][x] = pixels[y];
    }
    const Vector bias = biases != nullptr ? lanes.load(biases + channels.begin + channel) : zero();
    for (int64_t y = 0; y < height; ++y) {
      const Vectors<kTileSide> pixels = Scheme::transform_output(halfway[y]);
      Vector row_probe = zero();
      CLEAVE_UNROLL
      for (int64_t x = 0; x < kTileSide; ++x) {
        if (x == width) break;
        const int64_t offset = corner + y * row_stride + x * pixel_stride + channel;
        row_probe = FiniteCheck::add(row_probe, pixels[x]);
        Vector value = hn::Add(pixels[x], bias);
        if (residual != nullptr) value = hn::Add(value, lanes.load(residual + offset));
        value = clamp(value, bounds.low, bounds.high);
        streams ? hn::Stream(value, Floats(), output + offset) : lanes.store(value, output + offset);
      }
      probe = hn::Add(probe, row_probe);
    }
  });
  check.note(probe);
}

// Runs the epilogue's program on some channels of these tiles. Neighbours go together, since a call costs as much as a
// tile's few pixels.
inline void run_program_on_tiles(const Convolution& work, int64_t tile_side, Range tiles, Range channels) {
  const TileGrid grid(work, tile_side);
  const MutableRows output{work.output, work.output_channels};
  for (int64_t tile = tiles.begin; tile < tiles.end;) {
    const TileGrid::Place place = grid.place(tile);
    const int64_t count = std::min(grid.across - place.x, tiles.end - tile);
    const Range columns{place.x * tile_side, std::min((place.x + count) * tile_side, work.horizontal.outputs)};
    for (int64_t y = place.y * tile_side; y < std::min((place.y + 1) * tile_side, work.vertical.outputs); ++y) {
      const int64_t first = (place.image * work.vertical.outputs + y) * work.horizontal.outputs + columns.begin;
      run_program(work.epilogue.program,
                  {output.from(first, channels.begin), {first, first + columns.size()}, channels});
    }
    tile += count;
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
