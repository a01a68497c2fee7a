#include "kernels/simd/packed_heads.h"

#include "kernels/machine.h"
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/panels.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// A block of keys and one of values together take a quarter of the level 2 cache.
int64_t choose_block_keys(const Attention& work, const ProductKernel& kernel) {
  const int64_t bytes_per_key = kernel.panel_bytes(work.head_size + work.value_size) / kPanel;
  const int64_t blocks = ceil_div(work.keys, std::clamp<int64_t>(machine().level2_bytes / 4 / bytes_per_key, 64, 256));
  return round_up(ceil_div(work.keys, blocks), std::max(kernel.block.strip_columns(), 2 * kLanes));
}

bool shares_keys(const Attention& work) { return work.key.batch_stride == 0 && work.value.batch_stride == 0; }

const AttentionKernels& on_floats() {
  static const AttentionKernels kernels{float_kernel(), float_kernel()};
  return kernels;
}

}  // namespace

int64_t PackedHeads::count(const Attention& work) { return (shares_keys(work) ? 1 : work.batch) * work.kv_heads; }

PackedHeads::PackedHeads(const Attention& work, const AttentionKernels& kernels, Range heads)
    : work_(work),
      kernels_(kernels),
      block_keys_(choose_block_keys(work, kernels.values)),
      blocks_(ceil_div(work.keys, block_keys_)),
      heads_(heads),
      storage_(heads.size() * blocks_ * bytes_per_block(kernels)) {}

// Each panel also has a line of scales, and one of keys a line of sums.
int64_t PackedHeads::bytes_per_block(const AttentionKernels& kernels) const {
  return ceil_div(block_keys_, kPanel) * (kernels.scores.panel_bytes(work_.head_size) + 2 * kLineBytes) +
         ceil_div(work_.value_size, kPanel) * (kernels.values.panel_bytes(block_keys_) + kLineBytes);
}

PackedHeads::Block PackedHeads::layout_at(std::byte* data, const AttentionKernels& kernels) const {
  const MutablePackedRows keys{data, kernels.scores.panel_bytes(work_.head_size)};
  const MutablePackedRows values{keys.row(block_keys_ / kPanel), kernels.values.panel_bytes(block_keys_)};
  auto* key_scales = reinterpret_cast<float*>(values.row(ceil_div(work_.value_size, kPanel)));
  float* value_scales = key_scales + block_keys_;
  return {keys, values, key_scales, value_scales,
          reinterpret_cast<int32_t*>(value_scales + round_up(work_.value_size, kPanel))};
}

PackedHeads::Block PackedHeads::block(int64_t batch, int64_t kv_head, int64_t index) const {
  const int64_t head = (shares_keys(work_) ? 0 : batch * work_.kv_heads) + kv_head;
  const int64_t item = (head - heads_.begin) * blocks_ + index;
  return layout_at(storage_.data() + item * bytes_per_block(kernels_), kernels_);
}

void PackedHeads::fill(const Threads& threads) const {
  threads.for_ranges(heads_.size() * blocks_, bytes_per_block(on_floats()) / 8, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) pack(item);
  });
}

void PackedHeads::pack(int64_t item) const {
  const int64_t first = item % blocks_ * block_keys_;
  const int64_t count = std::min(work_.keys - first, block_keys_);
  const int64_t head = (heads_.begin + item / blocks_) % work_.kv_heads;
  const int64_t batch = (heads_.begin + item / blocks_) / work_.kv_heads;
  const Block result = block(batch, head, item % blocks_);
  const ByteScratch memory(kernels_.values.packs() ? bytes_per_block(on_floats()) : 0);
  const Block floats = kernels_.values.packs() ? layout_at(memory.data(), on_floats()) : result;
  const MutableRows keys = as_floats(floats.keys);
  const MutableRows values = as_floats(floats.values);

  pack_columns({work_.key.row(batch, head, first), work_.key.token_stride}, work_.head_size, count, work_.scale, keys);
  pack_rows({work_.value.row(batch, head, first), work_.value.token_stride}, count, work_.value_size, values);
  if (!kernels_.values.packs()) return;
  for (int64_t panel = 0; panel * kPanel < count; ++panel) {
    float* scales = result.key_scales + panel * kPanel;
    if (kernels_.scores.carries_sums) {
      round_panel(keys.row(panel), work_.head_size, result.keys.row(panel), scales, result.key_sums + panel * kPanel);
    } else {
      kernels_.scores.pack_panel(keys.row(panel), work_.head_size, result.keys.row(panel), scales);
    }
  }
  for (int64_t panel = 0; panel * kPanel < work_.value_size; ++panel)
    kernels_.values.pack_panel(values.row(panel), count, result.values.row(panel),
                               result.value_scales + panel * kPanel);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
