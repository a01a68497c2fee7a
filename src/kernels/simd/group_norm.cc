// Group normalisation as two passes: one that reads the input for its statistics, and one that applies them.
// A convolution can do the second as it reads.
#include <cmath>
#include <memory>

#include "kernels/scratch.h"
#include "kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Float sums run over no more pixels than this, and over distances from the first of them, not from zero. Doubles
// take it from there, so a mean far from zero costs no accuracy.
constexpr int64_t kChunkPixels = 128;
// An image is cut up by its size alone, so that the result does not depend on the number of threads.
constexpr int64_t kMostParts = 64;
constexpr int64_t kSmallestPartFloats = 1 << 16;

struct Moments {
  double sum = 0;
  double sum_of_squares = 0;

  // Takes in `count` values, given by the moments of their distances from `pivot`.
  void add(const Moments& distances, double pivot, double count) {
    sum += distances.sum + count * pivot;
    sum_of_squares += distances.sum_of_squares + pivot * (2 * distances.sum + count * pivot);
  }
};

template <int64_t kPixels>
HWY_INLINE void add_distances(const float* pixels, const float* pivots, int64_t channels, float* sums, float* squares) {
  for_each_vector(channels, [&](int64_t i, auto lanes) {
    const Vector pivot = lanes.load(pivots + i);
    Vector sum = load(sums + i);
    Vector square = load(squares + i);
    CLEAVE_UNROLL
    for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
      const Vector distance = hn::Sub(lanes.load(pixels + pixel * channels + i), pivot);
      sum = hn::Add(sum, distance);
      square = hn::MulAdd(distance, distance, square);
    }
    store(sum, sums + i);
    store(square, squares + i);
  });
}

// Adds some pixels to each channel's moments.
HWY_FLATTEN void measure(const float* pixels, int64_t count, int64_t channels, Moments* moments) {
  constexpr int64_t kBatch = 4;
  const int64_t padded = round_up(channels, kLanes);
  const Scratch memory(2 * padded);
  float* sums = memory.data();
  float* squares = sums + padded;
  for (int64_t first = 0; first < count; first += kChunkPixels) {
    const float* chunk = pixels + first * channels;
    const int64_t size = std::min(kChunkPixels, count - first);
    std::fill_n(memory.data(), 2 * padded, 0.0F);
    int64_t pixel = 0;
    for (; pixel + kBatch <= size; pixel += kBatch) {
      const float* batch = chunk + pixel * channels;
      for (int64_t i = 0; i < kBatch * channels; i += kLineFloats) prefetch(batch + 2 * kBatch * channels + i);
      add_distances<kBatch>(batch, chunk, channels, sums, squares);
    }
    for (; pixel < size; ++pixel) add_distances<1>(chunk + pixel * channels, chunk, channels, sums, squares);
    for (int64_t i = 0; i < channels; ++i) moments[i].add({sums[i], squares[i]}, chunk[i], static_cast<double>(size));
  }
}

// `moments` has one entry for each channel of the image.
void write_affine(const GroupStatistics& work, int64_t image, const Moments* moments) {
  const int64_t channels = work.input.channels;
  const int64_t group_size = channels / work.groups;
  const auto pixels = static_cast<double>(work.input.height * work.input.width);
  const auto addend = [&](int64_t channel) {
    return work.addend != nullptr ? work.addend[image * work.addend_stride + channel] : 0.0;
  };
  for (int64_t first = 0; first < channels; first += group_size) {
    Moments group;
    for (int64_t i = first; i < first + group_size; ++i) group.add(moments[i], addend(i), pixels);
    const double count = pixels * static_cast<double>(group_size);
    const double mean = group.sum / count;
    const double variance = std::max(group.sum_of_squares / count - mean * mean, 0.0);
    const double inverse_deviation = 1 / std::sqrt(variance + work.epsilon);
    for (int64_t i = first; i < first + group_size; ++i) {
      const auto scale = static_cast<float>(work.gain[i] * inverse_deviation);
      work.scale[image * channels + i] = scale;
      work.shift[image * channels + i] = static_cast<float>(work.bias[i] + (addend(i) - mean) * scale);
    }
  }
}

}  // namespace

void find_group_statistics(const GroupStatistics& work, const Threads& threads) {
  const Images& input = work.input;
  const int64_t pixels = input.height * input.width;
  const int64_t parts = std::clamp<int64_t>(
      std::min(pixels * input.channels / kSmallestPartFloats, pixels / kChunkPixels), 1, kMostParts);
  const ScratchOf<Moments> moments(input.batch * parts * input.channels);
  std::uninitialized_value_construct_n(moments.data(), input.batch * parts * input.channels);
  threads.for_ranges(input.batch * parts, pixels / parts * input.channels / 2, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      const Range part = part_of(pixels, parts, item % parts);
      measure(input.pixel(item / parts, 0, part.begin), part.size(), input.channels,
              moments.data() + item * input.channels);
    }
  });
  for (int64_t image = 0; image < input.batch; ++image) {
    Moments* totals = moments.data() + image * parts * input.channels;
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < input.channels; ++i) totals[i].add(totals[part * input.channels + i], 0, 0);
    }
    write_affine(work, image, totals);
  }
}

void scale_channels(const ChannelScaling& work, const Threads& threads) {
  const int64_t channels = work.input.channels;
  const int64_t pixels = work.input.height * work.input.width;
  threads.for_ranges(work.input.batch * pixels, channels, [&](Range range) {
    read_pixels(work.affine, work.input, range, {0, channels}, MutableRows{work.output, channels}.from(range.begin, 0));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
