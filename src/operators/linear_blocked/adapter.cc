#include "operators/linear/adapter.h"
#include "operators/linear_blocked/kernel.h"
#include "operators/linear_blocked/linear_blocked.h"

namespace cleave::oplib {
namespace {

template <int kBits>
class BlockedFormat : public FormatWithoutQuantiser {
 public:
  static constexpr auto kMagnitudes = abi::blocked::kWeights.scales;
  static constexpr auto kGateMagnitudes = abi::blocked::kGate.scales;

  using FormatWithoutQuantiser::FormatWithoutQuantiser;

  static bool may_use_tiles() { return false; }
  static kernels::Weights weights(const Invocation& call, int64_t columns, const Ints& k) {
    return read(call, abi::blocked::kWeights, columns, k);
  }
  static kernels::Weights gate(const Invocation& call, int64_t columns, const Ints& k) {
    return read(call, abi::blocked::kGate, columns, k);
  }

 private:
  static kernels::Weights read(const Invocation& call, const abi::BlockedWeights& ports, int64_t columns,
                               const Ints& k) {
    const InputOf<uint8_t> values = call.input(ports.values);
    if (!values.is_present) return {};
    if (k.back() % abi::kCodeBlock != 0) fail("weights in blocks need a whole number of blocks of input channels");
    const Ints by_block = packed_shape(columns, {k.back() / abi::kCodeBlock});
    const Ints shape = kBits == 4 ? packed_shape(columns, {k.back() / 8}, 4) : packed_shape(columns, k);
    return {.format = kBits == 4 ? &kernels::kBlocked : &kernels::kBlockedBytes,
            .panels = as_bytes(values.with_shape(shape)),
            .blocks = as_bytes(call.input(ports.zero_points).with_shape(by_block)),
            .block_scales = call.input(ports.scales, /*is_required=*/true).with_shape(by_block)};
  }
};

const Registration kLinearBlocked(abi::kLinearBlocked, make<Linear<BlockedFormat<4>>>);
const Registration kLinearBlockedBytes(abi::kLinearBlockedBytes, make<Linear<BlockedFormat<8>>>);

}  // namespace
}  // namespace cleave::oplib
