#include <numeric>
#include <utility>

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
      const float* from = part.with_shape(with_last_size(first.shape, columns));
      if (columns > 0) copies.push_back({.from = from, .from_stride = columns, .columns = columns});
      width += columns;
    }
    float* output = call.output(with_last_size(first.shape, width));
    if (output == nullptr) return;
    for (kernels::RowCopy::Part& copy : copies) {
      copy.to = output;
      copy.to_stride = width;
      output += copy.columns;
    }
    call.compute(kernels::RowCopy{.rows = product(with_last_size(first.shape, 1)), .parts = copies});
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
      if (float* to = call.output(with_last_size(x.shape, columns), port)) {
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

class Interleave final : public Operator {
 public:
  explicit Interleave(const Attributes& attributes) : parts_(attributes.get(abi::interleave::kOutputHalves) ? 2 : 1) {}

  void run(const Invocation& call) const override {
    const Input first = call.input(kParts[0]);
    const float* second = call.input(kParts[1]).with_shape(first.shape);
    const int64_t width = width_of(first);
    if (width % parts_ != 0) first.reject("an even last axis");
    Copies copies;
    for (const auto& port : {abi::kOutput, abi::interleave::kSecondHalf}) {
      // A node may name a second output without asking for halves, and it may not be left without a tensor.
      const int64_t columns = std::cmp_less(port.index, parts_) ? width / parts_ : 0;
      const int64_t start = columns * static_cast<int64_t>(port.index);
      if (float* to = call.output(with_last_size(first.shape, 2 * columns), port)) {
        copies.push_back({.from = first.data + start,
                          .from_stride = width,
                          .to = to,
                          .to_stride = 2 * columns,
                          .columns = columns,
                          .between = second + start});
      }
    }
    if (!copies.empty()) call.compute(kernels::RowCopy{.rows = first.count() / width, .parts = copies});
  }

 private:
  int64_t parts_;
};

const Registration kConcat(abi::kConcat, make<Concat>);
const Registration kSplit(abi::kSplit, make<Split>);
const Registration kInterleave(abi::kInterleave, make<Interleave>);

}  // namespace
}  // namespace cleave::oplib
