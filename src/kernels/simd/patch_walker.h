// Walks over a convolution's output pixels, and lists the input pixels under each one's window.
#pragma once

#include "kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Pixels are numbered through all the images.
class PatchWalker {
 public:
  static constexpr int64_t kPadding = -1;

  PatchWalker(const Convolution& work, int64_t first_output)
      : work_(work),
        image_(first_output / work.horizontal.outputs / work.vertical.outputs),
        y_(first_output / work.horizontal.outputs % work.vertical.outputs),
        x_(first_output % work.horizontal.outputs) {}

  // Calls visit(pixel) for each tap, and moves on to the next output.
  template <class Visit>
  HWY_INLINE void step(const Visit& visit) {
    const Images& input = work_.input;
    const int shift = work_.upsamples ? 1 : 0;
    for (int64_t tap_y = 0; tap_y < work_.vertical.size; ++tap_y) {
      const int64_t y = work_.vertical.position(y_, tap_y) >> shift;
      const bool has_row = y >= 0 && y < input.height;
      const int64_t first = (image_ * input.height + y) * input.width;
      for (int64_t tap_x = 0; tap_x < work_.horizontal.size; ++tap_x) {
        const int64_t x = work_.horizontal.position(x_, tap_x) >> shift;
        visit(has_row && x >= 0 && x < input.width ? first + x : kPadding);
      }
    }
    if (++x_ < work_.horizontal.outputs) return;
    x_ = 0;
    if (++y_ < work_.vertical.outputs) return;
    y_ = 0;
    ++image_;
  }

 private:
  const Convolution& work_;
  int64_t image_;
  int64_t y_;
  int64_t x_;
};

// Some input pixels after the prologue: where they lie, or in `buffer`.
inline Rows read_pixels(const Convolution& work, Range pixels, MutableRows buffer) {
  const int64_t channels = work.input.channels;
  if (work.prologue.scale == nullptr) return Rows{work.input.data, channels}.from(pixels.begin, 0);
  read_pixels(work.prologue, work.input, pixels, {0, channels}, buffer);
  return buffer;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
