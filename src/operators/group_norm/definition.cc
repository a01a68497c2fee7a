#include "ops/stored/definition.h"
#include "operators/group_norm/group_norm.h"
#include "ops/stored/images.h"

namespace cleave {
namespace {

Values decompose_group_norm(const Node& node, Builder& builder) {
  const int64_t rank = node.input(abi::kInput)->rank();
  const Expr image(builder, add_channels_first(builder, node.input(abi::kInput), rank));
  return {add_channels_last(builder, normalise_groups(image, node, abi::group_norm::kNorm), rank)};
}

const StoredOperators kRegistered{&op::GroupNorm};

}  // namespace

const OpDef op::GroupNorm =
    stored_operator<abi::kGroupNorm, infer_like_input>({.traits = kChannelsLast, .decompose = decompose_group_norm});

}  // namespace cleave
