#include "kernels/scratch.h"

#include <memory>
#include <new>
#include <vector>

#include "kernels/machine.h"
#include "kernels/numbers.h"
#include "kernels/threads.h"

namespace cleave::kernels {
namespace {

constexpr std::align_val_t kBlockAlignment{kHugePageBytes};

struct Block {
  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kBlockAlignment); }
  };

  std::unique_ptr<std::byte, Free> data;
  size_t bytes = 0;
};

// Huge pages spare the TLB, and make a buffer's share of each cache set predictable.
Block allocate(size_t wanted) {
  const auto bytes = static_cast<size_t>(round_up(static_cast<int64_t>(wanted), kHugePageBytes));
  void* memory = ::operator new(bytes, kBlockAlignment);
  Block block{std::unique_ptr<std::byte, Block::Free>(static_cast<std::byte*>(memory)), bytes};
  prefer_huge_pages(block.data.get(), bytes);
  return block;
}

}  // namespace

// Blocks after the current one are idle.
struct ScratchMemory::Stack : ThreadState {
  std::vector<Block> blocks{1};
  size_t current = 0;
  size_t used = 0;
  int64_t live = 0;
};

namespace {

using Stack = ScratchMemory::Stack;

// Work that needs more than this runs for so long that mapping the memory again costs it little.
void trim(Stack& stack) {
  constexpr size_t kMostKeptBytes = 64 << 20;
  size_t kept = 0;
  for (Block& block : stack.blocks) {
    if (kept + block.bytes > kMostKeptBytes) block = {};
    kept += block.bytes;
  }
}

Stack& this_threads_stack() {
  if (ThreadState* state = thread_state()) return *static_cast<Stack*>(state);
  set_thread_state(std::make_unique<Stack>());
  return *static_cast<Stack*>(thread_state());
}

}  // namespace

void ScratchMemory::take(size_t bytes) {
  Stack& stack = this_threads_stack();
  stack_ = &stack;
  previous_block_ = stack.current;
  previous_used_ = stack.used;
  const auto wanted = static_cast<size_t>(round_up(static_cast<int64_t>(bytes), kLineBytes));
  if (stack.used + wanted > stack.blocks[stack.current].bytes) {
    const size_t idle = stack.used == 0 ? stack.current : stack.current + 1;
    if (idle == stack.blocks.size()) stack.blocks.emplace_back();
    if (stack.blocks[idle].bytes < wanted) stack.blocks[idle] = allocate(wanted);
    stack.current = idle;
    stack.used = 0;
  }
  data_ = stack.blocks[stack.current].data.get() + stack.used;
  stack.used += wanted;
  ++stack.live;
}

void ScratchMemory::give_back() {
  Stack& stack = *stack_;
  stack.current = previous_block_;
  stack.used = previous_used_;
  if (--stack.live == 0) trim(stack);
}

}  // namespace cleave::kernels
