#include "operators/rotary/kernel.h"
#include "operators/rotary/rotary.h"
#include "oplib/heads.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class Rotary final : public Operator {
 public:
  explicit Rotary(const Attributes& attributes)
      : layout_{read_positive(attributes, abi::kHeads), read_positive(attributes, abi::kHeadSize),
                read_list(attributes, abi::kOffsets, 1, 0, 0)[0]} {
    check_list("heads and their size", {layout_.heads, layout_.size}, 2, 1);
    if (layout_.size % 2 != 0) fail("head_size is odd");
  }

  void run(const Invocation& call) const override {
    CommonSize batch;
    CommonSize tokens;
    const auto view_table = [&](const Input& table) {
      if (table.shape.size() != 3 || table.shape[2] != layout_.size) table.reject("[batch, tokens, head size]");
      kernels::Heads rows = HeadLayout{1, layout_.size, 0}.view(table, batch, tokens);
      rows.head_stride = 0;
      return rows;
    };
    const Input x = call.input(abi::kInput);
    kernels::Rotation work{.heads = layout_.heads,
                           .head_size = layout_.size,
                           .input = layout_.view(x, batch, tokens),
                           .cos = view_table(call.input(abi::rotary::kCos)),
                           .sin = view_table(call.input(abi::rotary::kSin)),
                           .heads_first = x.shape.size() == 4};
    work.batch = batch.size();
    work.tokens = tokens.size();
    work.output = call.output(work.heads_first ? Ints{work.batch, work.heads, work.tokens, work.head_size}
                                               : Ints{work.batch, work.tokens, work.heads * work.head_size});
    if (work.output != nullptr) call.compute(work);
  }

 private:
  HeadLayout layout_;
};

class InterleavedRotary final : public Operator {
 public:
  explicit InterleavedRotary(const Attributes& /*none*/) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.size() != 4 || x.shape[3] % 2 != 0) x.reject("rank 4, with an even last size");
    const BroadcastHeads layout(x.shape);
    const kernels::Rotation work{.batch = x.shape[0],
                                 .heads = layout.heads(),
                                 .tokens = layout.tokens(),
                                 .head_size = x.shape[3],
                                 .input = layout.view(x),
                                 .cos = layout.view(call.input(abi::rotary::kCos)),
                                 .sin = layout.view(call.input(abi::rotary::kSin)),
                                 .is_interleaved = true,
                                 .heads_first = layout.heads_first(),
                                 .output = call.output(x.shape)};
    if (work.output != nullptr) call.compute(work);
  }
};

const Registration kRotary(abi::kRotary, make<Rotary>);
const Registration kInterleavedRotary(abi::kInterleavedRotary, make<InterleavedRotary>);

}  // namespace
}  // namespace cleave::oplib
