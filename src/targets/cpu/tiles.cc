// Records in the file which layers may run on matrix tiles, since it is checked on one machine and run on others.
#include <memory>

#include "operators/cached_attention/cached_attention.h"
#include "operators/matmul/matmul.h"
#include "operators/recurrent/recurrent.h"
#include "targets/cpu/families.h"

namespace cleave {

// Linear(x)  =>  Linear<tiles=1>(x), and the same for the other products
Rules tile_rules(std::shared_ptr<const FullPrecision> reasons) {
  const auto allow_tiles = [reasons = std::move(reasons)](const Node& root, Patch& patch) {
    if (root.get(abi::kTiles)) return no_match();
    if (const auto reason = reasons->find(&root); reason != reasons->end()) return decline("{}", reason->second);
    return replace_attributes(root, patch, {{abi::kTiles, true}});
  };
  return {{"allow-tiles",
           "a product may run on a CPU's matrix tiles, which keep 17 bits of its operands, or be paired",
           {&op::Linear, &op::Convolution, &op::TransposedMatMul, &op::PackedAttention, &op::CachedAttention,
            &op::PackedLstm, &op::PackedGru},
           allow_tiles,
           RuleKind::kLowering}};
}

}  // namespace cleave
