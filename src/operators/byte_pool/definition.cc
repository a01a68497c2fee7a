#include "ops/stored/definition.h"
#include "operators/byte_pool/byte_pool.h"
#include "ops/stored/images.h"
#include "ops/window.h"

namespace cleave {
namespace {

void normalise(const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); }

Types infer(const Node& node) {
  const int64_t rank = std::ssize(node.get(attr::kKernelShape)) + 2;
  return with_shape(node, slide_window(node.attributes(), input_shape_of_rank(node, rank)));
}

Values decompose(const Node& node, Builder& builder) {
  const int64_t rank = node.output()->rank();
  const Attributes window = window_of(node.attributes()).with({{attr::kCeilMode, node.get(attr::kCeilMode)}});
  Value* pooled = builder.add(op::MaxPool, {add_channels_first(builder, node.input(0), rank)}, window);
  return {add_channels_last(builder, pooled, rank)};
}

const StoredOperators kRegistered{&op::ByteMaxPool};

}  // namespace

const OpDef op::ByteMaxPool = stored_operator<abi::kByteMaxPool, infer>(
    {.traits = kSlidesWindow | kChannelsLast, .normalise = normalise, .decompose = decompose});

}  // namespace cleave
