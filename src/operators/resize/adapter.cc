// The coordinates are computed in float32 and in ONNX Runtime's order, since one rounding can choose another pixel.
#include <algorithm>
#include <cmath>

#include "kernels/scratch.h"
#include "operators/resize/kernel.h"
#include "operators/resize/resize.h"
#include "oplib/epilogue.h"
#include "oplib/intermediate.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::resample;

// In the order of their names.
enum class Mode : uint8_t { kNearest, kLinear, kCubic };
enum class Coordinates : uint8_t { kHalfPixel, kPytorchHalfPixel, kAlignCorners, kAsymmetric };
enum class Rounding : uint8_t { kTiesDown, kTiesUp, kDown, kUp };

struct Axis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  float scale = 1;
  int64_t taps = 1;
};

// With kHasPlanes the image has its channels first, and each counts as an image of one channel.
template <bool kHasPlanes>
class Resample final : public Operator {
 public:
  explicit Resample(const Attributes& attributes)
      : scales_(attributes.get(stored::kScales)),
        mode_(read_choice<Mode>(attributes, stored::kMode, stored::kModes)),
        coordinates_(read_choice<Coordinates>(attributes, stored::kCoordinates, stored::kCoordinateModes)),
        rounding_(read_choice<Rounding>(attributes, stored::kNearestMode, stored::kNearestModes)),
        cubic_coefficient_(attributes.get(stored::kCubicCoefficient)),
        excludes_outside_(attributes.get(stored::kExcludeOutside)),
        epilogue_(attributes) {
    constexpr float kLargestScale = 1 << 20;
    if (!std::ranges::all_of(scales_, [](float scale) { return scale > 0 && scale < kLargestScale; }))
      fail("a scale is out of range");
  }

  void run(const Invocation& call) const override {
    const Input given = call.input(abi::kInput);
    if (kHasPlanes && given.shape.size() != 4) given.reject("rank 4");
    Input x = given;
    if (kHasPlanes) x.shape = {given.shape[0] * given.shape[1], given.shape[2], given.shape[3], 1};
    if (x.shape.size() < 3 || x.shape.size() > 5) x.reject("rank 3, 4 or 5");
    const size_t rank = x.shape.size() - 2;
    // Those that the input lacks come first, and have one pixel.
    std::array<Axis, 3> axes;
    auto& [deep, down, across] = axes;
    AnyInput result{.name = "the output", .shape = x.shape};
    for (size_t index = 0; index < rank; ++index) {
      axes[3 - rank + index] = axis_of(call, x, index);
      result.shape[1 + index] = axes[3 - rank + index].outputs;
    }
    result.check_volume();
    const kernels::Epilogue epilogue = epilogue_.bind(call, result.shape);
    float* output =
        call.output(kHasPlanes ? Ints{given.shape[0], given.shape[1], down.outputs, across.outputs} : result.shape);
    if (output == nullptr) return;
    if (deep.inputs == 0 || down.inputs == 0 || across.inputs == 0) given.reject("pixels to resample");
    // ONNX Runtime copies an image that keeps its size, whatever the scales.
    const bool is_copy = result.shape == x.shape;
    const int64_t taps = is_copy || mode_ == Mode::kNearest ? 1 : mode_ == Mode::kLinear ? 2 : 4;
    if (is_copy) deep.scale = down.scale = across.scale = 1;
    down.taps = rank > 1 ? taps : 1;
    deep.taps = across.taps = taps;
    if (rank < 3 || (deep.scale == 1 && deep.outputs == deep.inputs))
      return resample(call, {.input = as_images(x, rank), .epilogue = epilogue, .output = output}, down, across);

    // Across the planes, and then within each.
    const kernels::Images rows = as_rows_of_planes(x);
    Ints shape = x.shape;
    shape[1] = deep.outputs;
    const Intermediate planes(call, shape);
    resample(call, {.input = rows, .output = planes.data()}, deep, {.inputs = rows.width, .outputs = rows.width});
    resample(call, {.input = as_images(planes.as_input(), 3), .epilogue = epilogue, .output = output}, down, across);
  }

 private:
  void resample(const Invocation& call, kernels::Resampling work, const Axis& down, const Axis& across) const {
    const int64_t vertical_entries = down.taps * down.outputs;
    const kernels::ScratchOf<int64_t> positions(vertical_entries + across.taps * across.outputs);
    const kernels::Scratch weights(vertical_entries + across.taps * across.outputs);
    work.vertical = filter_for(down, positions.data(), weights.data());
    work.horizontal = filter_for(across, positions.data() + vertical_entries, weights.data() + vertical_entries);
    call.compute(work);
  }

  Axis axis_of(const Invocation& call, const Input& x, size_t index) const {
    const size_t rank = x.shape.size() - 2;
    const int64_t inputs = x.shape[1 + index];
    const InputOf<int64_t> sizes = call.input(stored::kSizes, /*is_required=*/scales_.size() != rank);
    if (!sizes.is_present)
      return {inputs, static_cast<int64_t>(scales_[index] * static_cast<float>(inputs)), scales_[index]};
    if (sizes.shape.size() != 1 || sizes.shape[0] < static_cast<int64_t>(rank)) sizes.reject("a size for each axis");
    const int64_t outputs = sizes.data[sizes.shape[0] - rank + index];
    if (outputs < 0) fail("a size is " + std::to_string(outputs));
    return {inputs, outputs, static_cast<float>(outputs) / static_cast<float>(inputs)};
  }

  float coordinate_of(const Axis& axis, int64_t output) const {
    const auto place = static_cast<float>(output);
    if (axis.scale == 1) return place;
    if (coordinates_ == Coordinates::kAsymmetric) return place / axis.scale;
    if (coordinates_ != Coordinates::kHalfPixel && axis.outputs == 1) return 0;
    if (coordinates_ != Coordinates::kAlignCorners) return (place + 0.5F) / axis.scale - 0.5F;
    return place * static_cast<float>(axis.inputs - 1) / static_cast<float>(axis.outputs - 1);
  }

  float rounded(float coordinate) const {
    if (rounding_ == Rounding::kUp) return std::ceil(coordinate);
    const float below = std::floor(coordinate);
    if (rounding_ == Rounding::kDown) return below;
    const float rest = coordinate - below;
    return rest > 0.5F || (rest == 0.5F && rounding_ == Rounding::kTiesUp) ? below + 1 : below;
  }

  // Keys' cubic convolution, at a distance of up to 2.
  float cubic_weight(float distance) const {
    const float a = cubic_coefficient_;
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  }

  void write_taps(const Axis& axis, float coordinate, int64_t taps, int64_t* positions, float* weights) const {
    if (taps == 2) coordinate = std::clamp(coordinate, 0.0F, static_cast<float>(axis.inputs - 1));
    const auto first = static_cast<int64_t>(taps == 1 ? rounded(coordinate) : std::floor(coordinate)) - (taps - 1) / 2;
    const float rest = coordinate - std::floor(coordinate);
    float total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      positions[tap] = std::clamp<int64_t>(first + tap, 0, axis.inputs - 1);
      if (taps < 4) {
        weights[tap] = taps == 1 ? 1 : tap == 0 ? 1 - rest : rest;
      } else {
        const bool is_excluded = excludes_outside_ && positions[tap] != first + tap;
        weights[tap] = is_excluded ? 0 : cubic_weight(std::abs(static_cast<float>(tap - 1) - rest));
      }
      total += weights[tap];
    }
    for (int64_t tap = 0; taps == 4 && excludes_outside_ && tap < taps; ++tap) weights[tap] /= total;
  }

  kernels::AxisFilter filter_for(const Axis& axis, int64_t* positions, float* weights) const {
    const int64_t taps = axis.taps;
    for (int64_t output = 0; output < axis.outputs; ++output)
      write_taps(axis, coordinate_of(axis, output), taps, positions + output * taps, weights + output * taps);
    return {axis.outputs, taps, positions, weights};
  }

  abi::Reals scales_;
  Mode mode_;
  Coordinates coordinates_;
  Rounding rounding_;
  float cubic_coefficient_;
  bool excludes_outside_;
  EpilogueSettings epilogue_;
};

const Registration kResample(abi::kResample, make<Resample<false>>);
const Registration kResamplePlanes(abi::kResamplePlanes, make<Resample<true>>);

}  // namespace
}  // namespace cleave::oplib
