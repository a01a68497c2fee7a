#include "analysis/operands.h"
#include "operators/byte_pool/byte_pool.h"
#include "ops/stored/images.h"
#include "rules/quantised/operands.h"
#include "targets/cpu/regions.h"
#include "targets/layout/layout.h"

namespace cleave {
namespace {

// The QuantizeLinear that alone reads the pool, if it gives back the bytes that `dequantiser` read.
const Node* requantiser_of(const Node& pool, const Node& dequantiser) {
  const Node* reader = sole_reader(pool.output());
  if (reader == nullptr || !reader->is(op::QuantizeLinear) || reader->output()->dtype() != DType::kU8) return nullptr;
  return grid_of(*reader) == grid_of(dequantiser) ? reader : nullptr;
}

// MaxPool(q)  =>  ByteMaxPool(q), and the same for QuantizeLinear(MaxPool(DequantizeLinear(q))) on one grid
Outcome lower_byte_pool(const Node& root, Patch& patch) {
  const Node* dequantiser = root.input(0)->produced_by(op::DequantizeLinear);
  Value* bytes = dequantiser != nullptr ? dequantiser->input(0) : root.input(0);
  Value* source = channels_last_source(bytes);
  if (bytes->dtype() != DType::kU8 || source == nullptr) return no_match();
  if (!bytes->has_rank(3) && !bytes->has_rank(4))
    return decline("the input is {}, expected rank 3 or 4", bytes->type());
  if (!root.uses_only_first_output()) return decline("the indices are used");
  const Node* last = dequantiser != nullptr ? requantiser_of(root, *dequantiser) : &root;
  if (last == nullptr) return decline("its result is not only quantised to the grid of its input");
  const bool rounds_up = root.get(attr::kCeilMode);
  if (rounds_up && !root.has(attr::kPads)) return decline("runtimes disagree on this use of ceil_mode");
  Value* pooled = patch.add(op::ByteMaxPool, {source}, explicit_window(root).with({{attr::kCeilMode, rounds_up}}));
  return patch.replace(*last, add_channels_first(patch, pooled, bytes->rank()));
}

}  // namespace

Rules byte_pool_rules() {
  return {{"lower-byte-pool",
           "a maximum pool of bytes joins a channels-last region",
           {&op::MaxPool},
           lower_byte_pool,
           RuleKind::kLowering}};
}

}  // namespace cleave
