#include "rules/fuse/fuse.h"

namespace cleave {

Rules fusion_rules() {
  return concatenate({activation_rules(), norm_rules(), group_norm_rules(), block_rules(), padding_rules(),
                      convolution_rules(), channel_order_rules(), scale_rules(), flattening_rules(), quantiser_rules(),
                      gemm_rules()});
}

}  // namespace cleave
