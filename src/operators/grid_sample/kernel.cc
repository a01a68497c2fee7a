// The corners and the weights of a block of points are found once, and then serve each channel in turn.
#include "operators/grid_sample/kernel.h"

#include <algorithm>

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kBlockPoints = 256;

// The pixels on one side of each point, along one axis.
struct Neighbours {
  // Clamped to the image, and multiplied by the axis's stride.
  std::array<int32_t, kBlockPoints> offsets;
  // All bits are set, unless the pixel counts as 0. A weight of 0 would not hide an infinity.
  std::array<int32_t, kBlockPoints> masks;
  std::array<float, kBlockPoints> weights;
};

// Those before the points, and those after them.
using Sides = std::array<Neighbours, 2>;

HWY_INLINE IntegerVector load_integers(const int32_t* from) { return hn::LoadU(Integers(), from); }

// From the grid's range of -1 to 1, with ONNX Runtime's roundings. That also takes the first edge for a coordinate
// which is NaN or fits no integer.
HWY_INLINE Vector in_pixels(Vector coordinate, float size, bool aligns_corners) {
  const Vector half = hn::Mul(hn::Add(coordinate, splat(1)), splat(0.5F));
  const Vector scaled = hn::Mul(half, splat(aligns_corners ? size - 1 : size));
  const Vector usable = hn::IfThenElseZero(hn::Le(hn::Abs(scaled), splat(0x1p62F)), scaled);
  return hn::Sub(usable, splat(aligns_corners ? 0 : 0.5F));
}

HWY_INLINE void find_sides(const GridSampling& work, Vector coordinate, int64_t size, int64_t stride, int64_t first,
                           Sides& sides) {
  const Vector place = in_pixels(coordinate, static_cast<float>(size), work.aligns_corners);
  const auto set = [&](Neighbours& side, Vector pixel, Vector weight) {
    const Vector inside = clamp(pixel, 0, static_cast<float>(size - 1));
    const Vector counted = work.outside == GridSampling::Outside::kZeros ? pixel : inside;
    const IntegerVector offset =
        hn::Mul(hn::ConvertTo(Integers(), inside), hn::Set(Integers(), static_cast<int32_t>(stride)));
    hn::StoreU(offset, Integers(), side.offsets.data() + first);
    hn::StoreU(hn::BitCast(Integers(), hn::VecFromMask(Floats(), hn::Eq(counted, inside))), Integers(),
               side.masks.data() + first);
    store(weight, side.weights.data() + first);
  };
  const Vector before = hn::Floor(place);
  const Vector after = hn::Add(before, splat(1));
  set(sides[0], before, hn::Sub(after, place));
  set(sides[1], after, hn::Sub(place, before));
}

HWY_INLINE Vector interpolate(const float* plane, const Sides& down, const Sides& across, int64_t first) {
  Vector sum = zero();
  for (const Neighbours& row : down) {
    Vector row_sum = zero();
    for (const Neighbours& column : across) {
      const IntegerVector offsets =
          hn::Add(load_integers(row.offsets.data() + first), load_integers(column.offsets.data() + first));
      const IntegerVector mask =
          hn::And(load_integers(row.masks.data() + first), load_integers(column.masks.data() + first));
      const Vector pixels = hn::And(hn::GatherIndex(Floats(), plane, offsets), hn::BitCast(Floats(), mask));
      row_sum = hn::MulAdd(pixels, load(column.weights.data() + first), row_sum);
    }
    sum = hn::MulAdd(row_sum, load(row.weights.data() + first), sum);
  }
  return sum;
}

HWY_FLATTEN void sample_block(const GridSampling& work, int64_t image, Range points) {
  Sides down;
  Sides across;
  const float* grid = work.grid + 2 * (image * work.points + points.begin);
  for (int64_t first = 0; first < points.size(); first += kLanes) {
    const Vector low = load_until(grid, 2 * first, 2 * points.size());
    const Vector high = load_until(grid, 2 * first + kLanes, 2 * points.size());
    find_sides(work, hn::ConcatEven(Floats(), high, low), work.width, 1, first, across);
    find_sides(work, hn::ConcatOdd(Floats(), high, low), work.height, work.width, first, down);
  }
  for (int64_t plane = image * work.channels; plane < (image + 1) * work.channels; ++plane) {
    const float* from = work.input + plane * work.height * work.width;
    float* to = work.output + plane * work.points + points.begin;
    for_each_vector(points.size(),
                    [&](int64_t i, auto lanes) { lanes.store(interpolate(from, down, across, i), to + i); });
  }
}

}  // namespace

void sample_grid(const GridSampling& work, const Threads& threads) {
  const int64_t blocks = ceil_div(work.points, kBlockPoints);
  const int64_t cycles = work.points / blocks * (4 + 6 * work.channels);
  threads.for_ranges(work.batch * blocks, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      sample_block(work, item / blocks, part_of(work.points, blocks, item % blocks, kLanes));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
