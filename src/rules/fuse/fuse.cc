#include "rules/fuse/fuse.h"

namespace cleave {

Rules fusion_rules(Products products) {
  return concatenate({activation_rules(), norm_rules(), group_norm_rules(), block_rules(), padding_rules(),
                      convolution_rules(), channel_order_rules(), scale_rules(products), branch_rules(products),
                      flattening_rules(), quantiser_rules(), gemm_rules()});
}

}  // namespace cleave
