#include "ops/stored/definition.h"
#include "operators/transpose/transpose.h"

namespace cleave {
namespace {

Types infer_tiled_transpose(const Node& node) {
  const Ints& perm = node.get(abi::transpose::kPerm);
  const Value& x = *node.input(0);
  if (!is_permutation(perm) || (x.has_shape() && x.rank() != std::ssize(perm)))
    fail("perm is no permutation of the axes of {}", x.type());
  return with_shape(node, x.has_shape() ? std::optional(pick(x.shape(), perm)) : std::nullopt);
}

Values decompose_tiled_transpose(const Node& node, Builder& builder) {
  return {builder.add(op::Transpose, {node.input(0)}, {{attr::kPerm, node.get(abi::transpose::kPerm)}})};
}

const StoredOperators kTransposeRegistered{&op::TiledTranspose};

}  // namespace

const OpDef op::TiledTranspose =
    stored_operator<abi::kTranspose, infer_tiled_transpose>({.decompose = decompose_tiled_transpose});

}  // namespace cleave
