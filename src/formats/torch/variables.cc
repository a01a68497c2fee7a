#include "formats/torch/variables.h"

#include <algorithm>

#include "aten/families.h"

namespace cleave::torch_format {
namespace {

// Sizes and steps from the last axis back, with axes that continue each other merged.
Ints runs_of(const aten::Strides& strides) {
  Ints runs;
  for (size_t axis = strides.sizes.size(); axis-- > 0;) {
    if (strides.sizes[axis] == 1) continue;
    if (!runs.empty() && checked_mul(runs[runs.size() - 2], runs.back()) == strides.steps[axis]) {
      runs[runs.size() - 2] = product(Ints{runs[runs.size() - 2], strides.sizes[axis]});
    } else {
      runs.insert(runs.end(), {strides.sizes[axis], strides.steps[axis]});
    }
  }
  return runs;
}

}  // namespace

bool lie_alike(const aten::Strides& a, const aten::Strides& b) {
  return a.offset == b.offset && runs_of(a) == runs_of(b);
}

Variable::Variable(aten::Expr value, Variable& base, std::shared_ptr<const aten::Call> call, size_t index)
    : value_(value),
      owner_(base.owner_),
      version_(base.owner_->version_),
      base_(&base),
      call_(std::move(call)),
      index_(index) {}

std::vector<Variable*> Variable::chain() {
  std::vector<Variable*> views;
  for (Variable* view = this; view != owner_; view = view->base_) views.push_back(view);
  std::ranges::reverse(views);
  return views;
}

aten::Expr Variable::view_of(aten::Expr base) const {
  if (call_->has_trait(aten::kKeepsOrder)) return reshape_like(base, value_);
  return call_->with_self(base).lower().at(index_);
}

aten::Expr Variable::read() {
  if (version_ == owner_->version_) return value_;
  for (Variable* view : chain()) {
    if (view->version_ != owner_->version_) view->value_ = view->view_of(view->base_->value_);
    view->version_ = owner_->version_;
  }
  return value_;
}

void Variable::write(aten::Expr value) {
  if (owner_->forbids_writes_) {
    fail("it writes to memory shared by einsum, meshgrid, broadcast_tensors or a complex view; clone the tensor first");
  }
  read();
  const std::vector<Variable*> views = chain();
  const auto has_inverse = [](const Variable* view) {
    return view->call_->has_trait(aten::kKeepsOrder) || view->call_->lowering().write_back != nullptr;
  };
  const uint64_t version = owner_->version_ + 1;
  if (std::ranges::all_of(views, has_inverse)) {
    for (Variable* step = this; step != owner_; step = step->base_) {
      Variable& view = *step;
      const aten::Call& call = *view.call_;
      view.value_ = value;
      view.version_ = version;
      value = call.has_trait(aten::kKeepsOrder) ? reshape_like(value, view.base_->value_)
                                                : call.lowering().write_back(call.with_self(view.base_->value_), value);
    }
  } else {
    const auto through_all = [&](aten::Expr x) {
      for (const Variable* view : views) x = view->view_of(x);
      return x;
    };
    value = aten::write_through(owner_->value_, through_all, value);
  }
  owner_->value_ = value;
  owner_->version_ = version;
}

}  // namespace cleave::torch_format
