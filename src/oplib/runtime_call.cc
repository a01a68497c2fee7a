#include "oplib/runtime_call.h"

#include <algorithm>

#include "kernels/machine.h"
#include "oplib/handover.h"
#include "oplib/shared_loop.h"

namespace cleave::oplib {
namespace {

size_t count_inputs(const OrtKernelContext* context) {
  size_t count = 0;
  check(api().KernelContext_GetInputCount(context, &count));
  return count;
}

}  // namespace

RuntimeTensors::RuntimeTensors(OrtKernelContext* context) : Tensors(count_inputs(context)), context_(context) {}

RuntimeTensors::~RuntimeTensors() {
  if (allocator_ != nullptr) api().ReleaseAllocator(allocator_);
}

const void* RuntimeTensors::read_input(size_t index, AnyInput& input) const {
  const OrtValue* value = nullptr;
  if (index < input_count()) check(api().KernelContext_GetInput(context_, index, &value));
  return value != nullptr ? open_tensor(value, input) : nullptr;
}

void* RuntimeTensors::make_output(const abi::Port& port, const Ints& shape) const {
  OrtValue* value = nullptr;
  check(api().KernelContext_GetOutput(context_, port.index, shape.data(), shape.size(), &value));
  if (value == nullptr || std::ranges::count(shape, 0) > 0) return nullptr;
  AnyInput made;
  void* data = open_tensor(value, made);
  // A variadic output has whatever type the file declares.
  if (made.element != port.element) fail(std::string(port.name) + " has the wrong element type");
  kernels::prefer_huge_pages(data, bytes_of(port.element) * made.count());
  return data;
}

RuntimeMemory RuntimeTensors::allocate(size_t bytes) const {
  if (allocator_ == nullptr) {
    OrtAllocator* plain = nullptr;
    check(api().GetAllocatorWithDefaultOptions(&plain));
    check(api().KernelContext_GetAllocator(context_, plain->Info(plain), &allocator_));
  }
  void* data = nullptr;
  check(api().AllocatorAlloc(allocator_, bytes, &data));
  if (data == nullptr) throw std::bad_alloc();
  kernels::prefer_huge_pages(data, bytes);
  return {data, [allocator = allocator_](void* memory) { allocator->Free(allocator, memory); }};
}

void RuntimeThreads::parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const {
  if (count <= 1) return kernels::CallingThread().parallel_for(count, task);
  struct Fork {
    SharedLoop loop;
    // The pool's fork and join. They are apart, so that a race between two tasks is still found.
    Handover start;
    Handover end;
  } fork{.loop = SharedLoop(task)};
  const auto run_task = [](void* erased, size_t index) noexcept {
    Fork& shared = *static_cast<Fork*>(erased);
    shared.start.take();
    shared.loop.run(static_cast<int64_t>(index));
    shared.end.give();
  };
  fork.start.give();
  check(api().KernelContext_ParallelFor(context_, run_task, static_cast<size_t>(count), /*num_batch=*/0, &fork));
  fork.end.take();
  fork.loop.rethrow_failure();
}

int64_t RuntimeThreads::width() const {
  if (width_ == 0) width_ = pool_.estimate(*this);
  return width_;
}

}  // namespace cleave::oplib
