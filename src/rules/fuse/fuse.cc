#include "rules/fuse/fuse.h"

namespace cleave {

Rules fusion_rules() { return concatenate({group_norm_rules()}); }

}  // namespace cleave
