#include "kernels/simd/direct_cost.h"

#include "kernels/simd/nonzeros.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The share of the taps that read no padding.
double share_inside(const Window& window, int64_t inputs) {
  int64_t inside = 0;
  for (int64_t tap = 0; tap < window.size; ++tap) {
    const Window outputs_as_taps{
        .size = window.outputs, .dilation = window.stride, .pad_before = -window.position(0, tap)};
    inside += outputs_as_taps.taps_within(0, 0, inputs).size();
  }
  return static_cast<double>(inside) / static_cast<double>(window.size * window.outputs);
}

}  // namespace

double sample_patches(const Convolution& work) {
  // A prologue would change the zeros.
  if (work.prologue.scale != nullptr) return 1;
  const Images& input = work.input;
  const int64_t scale = work.upsamples ? 2 : 1;
  return sample_density({input.data, input.channels}, input.batch * input.height * input.width, input.channels) *
         share_inside(work.vertical, scale * input.height) * share_inside(work.horizontal, scale * input.width);
}

bool direct_costs_at_most(const Convolution& work, double cost) {
  const int64_t k = work.vertical.size * work.horizontal.size * work.input.channels;
  const auto pixels = static_cast<double>(work.input.batch * work.vertical.outputs * work.horizontal.outputs);
  const double gather = work.weights.format == &kFloat ? 8 : 24;
  const auto outputs = static_cast<double>(round_up(work.output_channels, kPanel));
  const auto is_enough = [&](double time) {
    return pixels * static_cast<double>(k) * (time * outputs + gather) <= cost;
  };
  if (is_enough(1)) return true;

  const auto is_enough_at = [&](double density) {
    return is_enough(time_of_skipping(float_kernel(), k, work.output_channels, density));
  };
  // Only floats have a survey.
  const bool may_skip = work.weights.survey != nullptr;
  return may_skip && is_enough_at(0) && is_enough_at(sample_patches(work)) && are_finite(work.weights);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
