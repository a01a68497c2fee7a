// Attention's keys and values, in blocks that are right operands of a product kernel.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// For the two products. Either both pack their operands or neither does.
struct AttentionKernels {
  ProductKernel scores;
  ProductKernel values;
};

class PackedHeads {
 public:
  struct Block {
    // Row p is [head size, kPanel] for the keys of panel p, times the scale of the scores.
    MutablePackedRows keys;
    // Row p is [keys, kPanel] for the value's columns of panel p.
    MutablePackedRows values;
    // For integers.
    float* key_scales;
    float* value_scales;
    // For bytes.
    int32_t* key_sums;
  };

  // The heads of keys and values through the batch. A batch that shares them counts once.
  static int64_t count(const Attention& work);

  // Holds some of those.
  PackedHeads(const Attention& work, const AttentionKernels& kernels, Range heads);

  void fill(const Threads& threads) const;
  int64_t block_keys() const { return block_keys_; }
  Block block(int64_t batch, int64_t kv_head, int64_t index) const;

 private:
  int64_t bytes_per_block(const AttentionKernels& kernels) const;
  Block layout_at(std::byte* data, const AttentionKernels& kernels) const;
  void pack(int64_t item) const;

  const Attention& work_;
  const AttentionKernels& kernels_;
  int64_t block_keys_;
  int64_t blocks_;
  Range heads_;
  ByteScratch storage_;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
