#include <numeric>

#include "operators/concat/concat.h"
#include "operators/concat/kernel.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

using abi::concat::kParts;
using Copies = absl::InlinedVector<kernels::RowCopy::Part, kParts.size()>;

int64_t width_of(const Input& tensor) {
  if (tensor.shape.empty()) tensor.reject("at least one axis");
  return tensor.shape.back();
}

Ints with_width(Ints shape, int64_t width) {
  shape.back() = width;
  return shape;
}

class Concat final : public Operator {
 public:
  explicit Concat(const Attributes& /*attributes*/) {}

  void run(const Invocation& call) const override {
    const Input first = call.input(kParts.front());
    int64_t width = 0;
    Copies copies;
    for (const auto& port : kParts) {
      const Input part = call.input(port);
      if (!part.is_present) continue;
      const int64_t columns = width_of(part);
      const float* from = part.with_shape(with_width(first.shape, columns));
      if (columns > 0) copies.push_back({.from = from, .from_stride = columns, .columns = columns});
      width += columns;
    }
    float* output = call.output(with_width(first.shape, width));
    if (output == nullptr) return;
    for (kernels::RowCopy::Part& copy : copies) {
      copy.to = output;
      copy.to_stride = width;
      output += copy.columns;
    }
    call.compute(kernels::RowCopy{.rows = product(with_width(first.shape, 1)), .parts = copies});
  }
};

class Split final : public Operator {
 public:
  explicit Split(const Attributes& attributes) : widths_(attributes.get(abi::concat::kWidths)) {
    check_list("widths", widths_, std::clamp<size_t>(widths_.size(), 2, kParts.size()), 0);
    total_ = std::accumulate(widths_.begin(), widths_.end(), int64_t{0});
    // A node may name more outputs than it has widths, and none may be left without a tensor.
    widths_.resize(kParts.size(), 0);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (width_of(x) != total_) x.reject("a last axis of " + std::to_string(total_));
    int64_t first = 0;
    Copies copies;
    for (const auto& port : kParts) {
      const int64_t columns = widths_[port.index];
      if (float* to = call.output(with_width(x.shape, columns), port)) {
        copies.push_back(
            {.from = x.data + first, .from_stride = total_, .to = to, .to_stride = columns, .columns = columns});
      }
      first += columns;
    }
    if (!copies.empty()) call.compute(kernels::RowCopy{.rows = x.count() / total_, .parts = copies});
  }

 private:
  Ints widths_;
  int64_t total_ = 0;
};

const Registration kConcat(abi::kConcat, make<Concat>);
const Registration kSplit(abi::kSplit, make<Split>);

}  // namespace
}  // namespace cleave::oplib
