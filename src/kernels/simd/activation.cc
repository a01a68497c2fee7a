#include "kernels/simd/activation.h"

#include "kernels/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

HWY_INLINE Vector hard_sigmoid(Vector x, float slope, float offset) {
  return clamp(mul_add(slope, x, splat(offset)), 0, 1);
}

// (1 + tanh(z)) / 2 is sigmoid(2 z), and here z = sqrt(2 / pi) * (x + 0.044715 x^3).
HWY_INLINE Vector gelu_by_tanh(Vector x) {
  constexpr auto kSlope = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return times_sigmoid(x, hn::Mul(x, polynomial(hn::Mul(x, x), kSlope, kSlope * 0.044715F)));
}

// Calls `loop` with the activation as a function of a vector, which keeps the choice out of the loop.
template <class Loop>
HWY_INLINE void with_function(const Activation& activation, const Loop& loop) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  switch (activation.function) {
    case Function::kRelu:
      return loop([=](Vector x) { return at_least(x, zero()); });
    case Function::kClip:
      return loop([=](Vector x) { return clamp(x, alpha, beta); });
    case Function::kLeakyRelu:
      return loop([=](Vector x) { return leaky(x, splat(alpha)); });
    case Function::kSigmoid:
      return loop([=](Vector x) { return times_sigmoid(splat(1), x); });
    case Function::kHardSigmoid:
      return loop([=](Vector x) { return hard_sigmoid(x, alpha, beta); });
    case Function::kTanh:
      return loop([=](Vector x) { return hyperbolic_tangent(x); });
    case Function::kSwish:
      if (activation.is_rough) return loop([=](Vector x) { return rough_times_sigmoid(x, x, alpha); });
      return loop([=](Vector x) { return times_sigmoid(x, x, alpha); });
    case Function::kHardSwish:
      return loop([=](Vector x) { return hn::Mul(x, hard_sigmoid(x, 1.0F / 6, 0.5F)); });
    case Function::kGelu:
      if (activation.is_rough) return loop([=](Vector x) { return hn::Mul(x, rough_normal_distribution(x)); });
      return loop([=](Vector x) { return gelu(x); });
    case Function::kGeluTanh:
      return loop([=](Vector x) { return gelu_by_tanh(x); });
    case Function::kNeg:
      return loop([=](Vector x) { return hn::Neg(x); });
    case Function::kAbs:
      return loop([=](Vector x) { return hn::Abs(x); });
    case Function::kSqrt:
      return loop([=](Vector x) { return hn::Sqrt(x); });
    case Function::kRound:
      return loop([=](Vector x) { return hn::Round(x); });
    default:
      return loop([=](Vector x) { return x; });
  }
}

// to[i] = function(read(i, lanes)). The functions are long chains of dependent instructions, so several go abreast.
template <class Read, class Function>
HWY_INLINE void map_vectors(int64_t count, const Read& read, const Function& function, float* to) {
  constexpr int64_t kAbreast = 4;
  int64_t done = 0;
  for (; done + kAbreast * kLanes <= count; done += kAbreast * kLanes) {
    std::array<Vector, kAbreast> values;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kAbreast; ++i) values[i] = function(read(done + i * kLanes, AllLanes()));
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kAbreast; ++i) store(values[i], to + done + i * kLanes);
  }
  for_each_vector(count - done,
                  [&](int64_t i, auto lanes) { lanes.store(function(read(done + i, lanes)), to + done + i); });
}

HWY_FLATTEN HWY_NOINLINE void read_within_image(const ChannelAffine& affine, int64_t first_entry, Rows from,
                                                int64_t pixels, int64_t count, MutableRows to) {
  if (affine.scale == nullptr) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) copy_floats(from.row(pixel), count, to.row(pixel));
    return;
  }
  const float* scale = affine.scale + first_entry;
  const float* shift = affine.shift + first_entry;
  with_function(affine.activation, [&](auto function) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const float* values = from.row(pixel);
      const auto read = [=](int64_t i, auto lanes) {
        return hn::MulAdd(lanes.load(values + i), lanes.load(scale + i), lanes.load(shift + i));
      };
      map_vectors(count, read, function, to.row(pixel));
    }
  });
}

}  // namespace

HWY_FLATTEN HWY_NOINLINE void activate(const Activation& activation, Rows from, int64_t rows, int64_t columns,
                                       MutableRows to) {
  with_function(activation, [&](auto function) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* values = from.row(row);
      const auto read = [=](int64_t i, auto lanes) { return lanes.load(values + i); };
      map_vectors(columns, read, function, to.row(row));
    }
  });
}

void activate(const Activation& activation, const float* from, int64_t count, float* to) {
  activate(activation, Rows{from, 0}, 1, count, {to, 0});
}

void activate(const Activation& activation, MutableRows data, int64_t rows, int64_t columns) {
  if (activation.is_identity()) return;
  // As one run, short rows go abreast too.
  if (data.stride == columns) return activate(activation, data.data, rows * columns, data.data);
  activate(activation, data, rows, columns, data);
}

float largest_output(const Activation& activation, float least, float greatest) {
  std::array ends{least, greatest};
  activate(activation, ends.data(), 2, ends.data());
  // Those that are not monotonic have one shallow dip, and never pass their argument.
  float dip = 0;
  if (activation.function == Function::kSwish) dip = 0.28F / std::abs(activation.alpha);
  if (activation.function == Function::kHardSwish) dip = 0.375F;
  if (activation.function == Function::kGelu || activation.function == Function::kGeluTanh) dip = 0.171F;
  const float largest = std::max({std::abs(ends[0]), std::abs(ends[1]), std::min(dip, std::max(-least, greatest))});
  // A rough function need not be quite monotonic.
  return largest * 1.001F;
}

void read_channels(const ChannelAffine& affine, int64_t first_entry, const float* from, int64_t count, float* to) {
  read_within_image(affine, first_entry, {from, 0}, 1, count, {to, 0});
}

void read_pixels(const ChannelAffine& affine, const Images& input, Range pixels, Range channels, MutableRows to) {
  const int64_t image_pixels = input.height * input.width;
  for (int64_t first = pixels.begin; first < pixels.end;) {
    const int64_t image = first / image_pixels;
    const int64_t end = std::min(pixels.end, (image + 1) * image_pixels);
    const Rows from = Rows{input.data, input.channels}.from(first, channels.begin);
    read_within_image(affine, image * input.channels + channels.begin, from, end - first, channels.size(),
                      to.from(first - pixels.begin, 0));
    first = end;
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
