// The tensors and the threads that ONNX Runtime gives one run of a node.
#pragma once

#include "oplib/pool_size.h"
#include "oplib/runtime_api.h"

namespace cleave::oplib {

class RuntimeTensors final : public Tensors {
 public:
  explicit RuntimeTensors(OrtKernelContext* context);
  ~RuntimeTensors() override;

  const void* read_input(size_t index, AnyInput& input) const override;
  void* make_output(const abi::Port& port, const Ints& shape) const override;
  RuntimeMemory allocate(size_t bytes) const override;

 private:
  OrtKernelContext* context_;
  // The session's own for the CPU, so that other nodes can use the same memory later.
  mutable OrtAllocator* allocator_ = nullptr;
};

class RuntimeThreads final : public kernels::Threads {
 public:
  RuntimeThreads(OrtKernelContext* context, PoolSize& pool) : context_(context), pool_(pool) {}

  void parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const override;
  int64_t width() const override;

 private:
  OrtKernelContext* context_;
  PoolSize& pool_;
  // It must not change within a run, since a kernel asks for it as it plans and again as it works.
  mutable int64_t width_ = 0;
};

}  // namespace cleave::oplib
