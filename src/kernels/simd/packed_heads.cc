#include "kernels/simd/packed_heads.h"

#include "kernels/machine.h"
#include "kernels/simd/int16.h"
#include "kernels/simd/micro_kernel.h"
#include "kernels/simd/panels.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// A block of keys and one of values together take a quarter of the level 2 cache.
int64_t choose_block_keys(const Attention& work) {
  const int64_t fitting = machine().level2_floats / 4 / room_for(work.head_size + work.value_size, work.arithmetic);
  const int64_t blocks = ceil_div(work.keys, std::clamp<int64_t>(fitting, 64, 256));
  return round_up(ceil_div(work.keys, blocks), std::max(kTileColumns, 2 * kLanes));
}

}  // namespace

PackedHeads::PackedHeads(const Attention& work)
    : work_(work),
      block_keys_(choose_block_keys(work)),
      blocks_(ceil_div(work.keys, block_keys_)),
      batches_(work.key.batch_stride == 0 && work.value.batch_stride == 0 ? 1 : work.batch),
      storage_(batches_ * work.kv_heads * blocks_ * floats_per_block(work.arithmetic)) {}

int64_t PackedHeads::floats_per_block(Arithmetic arithmetic) const {
  return block_keys_ * (room_for(work_.head_size, arithmetic) + 1) +
         round_up(work_.value_size, kPanel) * (room_for(block_keys_, arithmetic) + 1);
}

PackedHeads::Block PackedHeads::layout_at(float* data, Arithmetic arithmetic) const {
  const MutableRows keys{data, room_for(work_.head_size, arithmetic) * kPanel};
  const MutableRows values{keys.row(block_keys_ / kPanel), room_for(block_keys_, arithmetic) * kPanel};
  float* key_scales = values.row(ceil_div(work_.value_size, kPanel));
  return {keys, values, key_scales, key_scales + block_keys_};
}

PackedHeads::Block PackedHeads::block(int64_t batch, int64_t kv_head, int64_t index) const {
  const int64_t item = (batch % batches_ * work_.kv_heads + kv_head) * blocks_ + index;
  return layout_at(storage_.data() + item * floats_per_block(work_.arithmetic), work_.arithmetic);
}

void PackedHeads::fill(const Threads& threads) const {
  threads.for_ranges(batches_ * work_.kv_heads * blocks_, floats_per_block(Arithmetic::kFloat) / 2, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) pack(item);
  });
}

void PackedHeads::pack(int64_t item) const {
  const int64_t first = item % blocks_ * block_keys_;
  const int64_t count = std::min(work_.keys - first, block_keys_);
  const int64_t head = item / blocks_ % work_.kv_heads;
  const int64_t batch = item / blocks_ / work_.kv_heads;
  const Block result = block(batch, head, item % blocks_);
  const bool is_narrow = work_.arithmetic != Arithmetic::kFloat;
  const Scratch memory(is_narrow ? floats_per_block(Arithmetic::kFloat) : 0);
  const Block floats = is_narrow ? layout_at(memory.data(), Arithmetic::kFloat) : result;

  pack_columns({work_.key.row(batch, head, first), work_.key.token_stride}, work_.head_size, count, work_.scale,
               floats.keys);
  pack_rows({work_.value.row(batch, head, first), work_.value.token_stride}, count, work_.value_size, floats.values);
  if (!is_narrow) return;
  for (int64_t panel = 0; panel * kPanel < count; ++panel)
    narrow_panel(floats.keys.row(panel), work_.head_size, result.keys.row(panel), result.key_scales + panel * kPanel);
  for (int64_t panel = 0; panel * kPanel < work_.value_size; ++panel)
    narrow_panel(floats.values.row(panel), count, result.values.row(panel), result.value_scales + panel * kPanel);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
