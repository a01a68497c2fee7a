// Attention's keys and values, in blocks that are right operands of the micro-kernel.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

class PackedHeads {
 public:
  struct Block {
    // Row p is [head size, kPanel] for the keys of panel p, times the scale of the scores.
    MutableRows keys;
    // Row p is [keys, kPanel] for the value's columns of panel p.
    MutableRows values;
    // With 16-bit integers only.
    float* key_scales;
    float* value_scales;
  };

  explicit PackedHeads(const Attention& work);

  void fill(const Threads& threads) const;
  int64_t block_keys() const { return block_keys_; }
  Block block(int64_t batch, int64_t kv_head, int64_t index) const;

 private:
  int64_t floats_per_block(Arithmetic arithmetic) const;
  Block layout_at(float* data, Arithmetic arithmetic) const;
  void pack(int64_t item) const;

  const Attention& work_;
  int64_t block_keys_;
  int64_t blocks_;
  int64_t batches_;
  Scratch storage_;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
