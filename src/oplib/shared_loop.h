// One parallel loop, as the threads that share it see it.
#pragma once

#include <atomic>
#include <exception>

#include "kernels/denormals.h"
#include "kernels/function_ref.h"

namespace cleave::oplib {

// Its tasks treat denormals as the thread that made it does, and that thread gets the first exception.
class SharedLoop {
 public:
  explicit SharedLoop(kernels::FunctionRef<void(int64_t)> task) : task_(task) {}

  void run(int64_t index) noexcept {
    try {
      const kernels::DenormalScope as_the_caller(denormals_);
      task_(index);
    } catch (...) {
      if (!has_failed_.test_and_set()) first_failure_ = std::current_exception();
    }
  }

  // For when all tasks have ended.
  void rethrow_failure() const {
    if (first_failure_) std::rethrow_exception(first_failure_);
  }

 private:
  kernels::FunctionRef<void(int64_t)> task_;
  kernels::Denormals denormals_ = kernels::DenormalScope::current();
  std::atomic_flag has_failed_;
  std::exception_ptr first_failure_;
};

}  // namespace cleave::oplib
