// The kernels on Intel's matrix tiles. See docs/amx.md.
#pragma once

#include <functional>
#include <numeric>

#include "kernels/simd/finite_check.h"
#include "kernels/simd/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// Below this many multiply-adds, the vector kernels are done in about the time that setting up the tiles takes.
inline bool repays_tiles(std::initializer_list<int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies()) >= 1 << 17;
}

// Whether a product may use the tiles, and is large enough to repay splitting its operands.
bool suits(const Linear& work);

Outcome multiply_rows(const Linear& work, RowSource source, const Threads& threads);
// `product` is the convolution as a product of its patches, which this never gathers. It declines windows whose
// patches hardly overlap.
Outcome convolve(const Convolution& work, const Linear& product, const Threads& threads);
// The first thing that `convolve` tries.
Outcome convolve_by_winograd(const Convolution& work, const Linear& product, const Threads& threads);
Outcome attend(const Attention& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
