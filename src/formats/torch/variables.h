// PyTorch's tensors change in place, and views share their memory. Our values never change, so each write makes new
// ones.
#pragma once

#include <memory>
#include <optional>

#include "aten/call.h"

namespace cleave::torch_format {

// A tensor or number of the program. A view must not outlive what it views.
class Variable {
 public:
  explicit Variable(aten::Expr value) : value_(value) {}
  // Result `index` of a call that views `base`.
  Variable(aten::Expr value, Variable& base, std::shared_ptr<const aten::Call> call, size_t index);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

  // A view whose memory has been written since it was made is taken afresh.
  aten::Expr read();
  // Every variable that shares the memory sees it.
  void write(aten::Expr value);
  // For memory that is shared in a way that is not followed. Writing to it is then an Error.
  void forbid_writes() { owner_->forbids_writes_ = true; }
  bool was_written() const { return owner_->version_ > 0; }

 private:
  // The views from the owner down to this one.
  std::vector<Variable*> chain();
  aten::Expr view_of(aten::Expr base) const;

  aten::Expr value_;
  Variable* owner_ = this;
  // For an owner, the number of writes. For a view, that number when it was last taken.
  uint64_t version_ = 0;
  Variable* base_ = nullptr;
  std::shared_ptr<const aten::Call> call_;
  size_t index_ = 0;
  bool forbids_writes_ = false;
};

// Whether two tensors of as many elements visit the same addresses in row-major order. That is when PyTorch's reshape,
// contiguous and the like give a view.
bool lie_alike(const aten::Strides& a, const aten::Strides& b);

}  // namespace cleave::torch_format
