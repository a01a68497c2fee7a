#include "operators/linear/adapter.h"
#include "operators/linear_int4/kernel.h"
#include "operators/linear_int4/linear_int4.h"

namespace cleave::oplib {
namespace {

class Int4Format : public Int8Format {
 public:
  using Int8Format::Int8Format;

  static kernels::Weights weights(const Invocation& call, int64_t columns, const Ints& k) {
    return read(call, abi::int4::kWeights, columns, k);
  }
  static kernels::Weights gate(const Invocation& call, int64_t columns, const Ints& k) {
    return read(call, abi::int4::kGate, columns, k);
  }

 private:
  static kernels::Weights read(const Invocation& call, const abi::Int4Weights& ports, int64_t columns, const Ints& k) {
    const InputOf<uint8_t> values = call.input(ports.values);
    if (!values.is_present) return {};
    const int64_t padded = padded_for_bytes(k);
    const InputOf<uint8_t> blocks = call.input(ports.blocks, /*is_required=*/true);
    return {.format = &kernels::kInt4,
            .panels = as_bytes(values.with_shape(packed_shape(columns, {padded / 8}, 4))),
            .scales = read_by_column(call, ports.scales, columns),
            .column_sums = read_by_column(call, ports.column_sums, columns),
            .blocks = as_bytes(blocks.with_shape(packed_shape(columns, {padded / abi::kCodeBlock})))};
  }
};

const Registration kLinearInt4(abi::kLinearInt4, make<Linear<Int4Format>>);

}  // namespace
}  // namespace cleave::oplib
