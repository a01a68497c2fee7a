#include "operators/byte_pool/byte_pool.h"
#include "operators/byte_pool/kernel.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class ByteMaxPool final : public Operator {
 public:
  explicit ByteMaxPool(const Attributes& attributes) : window_(attributes, SlidingWindow::kPool) {
    if (window_.rank() == 3) fail("the window must have one or two axes");
  }

  void run(const Invocation& call) const override {
    const InputOf<uint8_t> x = call.input(abi::byte_pool::kInput);
    const kernels::Images sizes = as_images({x}, window_.rank());
    const Placement placement = window_.place(x.shape, sizes.channels);
    const kernels::BytePooling work{.input = x.data,
                                    .sizes = sizes,
                                    .vertical = placement.vertical,
                                    .horizontal = placement.horizontal,
                                    .output = call.output(placement.output_shape, abi::byte_pool::kOutput)};
    if (work.output != nullptr) call.compute(work);
  }

 private:
  SlidingWindow window_;
};

const Registration kByteMaxPool(abi::kByteMaxPool, make<ByteMaxPool>);

}  // namespace
}  // namespace cleave::oplib
