#include "analysis/blocked_product.h"

#include <algorithm>

#include "ops/attribute_keys.h"
#include "ops/contrib_attributes.h"

namespace cleave::nbits {

BlockSizes block_sizes(const Node& product) {
  if (product.input(kGroupIndices) != nullptr) throw_decline("its channels are not in the order of their blocks");
  const BlockSizes sizes{product.get_or(attr::contrib::kN, 0), product.get_or(attr::contrib::kK, 0),
                         product.get_or(attr::kBlockSize, 0), product.get_or(attr::contrib::kBits, 4)};
  if (sizes.bits != 4 && sizes.bits != 8) throw_decline("its weights do not have 4 or 8 bits");
  const auto is_sane = [](int64_t size) { return size > 0 && size < 1 << 30; };
  if (!std::ranges::all_of(Ints{sizes.columns, sizes.k, sizes.block}, is_sane) || sizes.block % 2 != 0 ||
      product.input(kData) == nullptr || product.input(kScales) == nullptr) {
    throw_decline("its sizes or inputs are not those of a product in blocks");
  }
  return sizes;
}

}  // namespace cleave::nbits
