#include "rules/canonical/canonical.h"

namespace cleave {

Rules canonical_rules() {
  return concatenate({no_op_rules(), duplicate_rules(), arithmetic_rules(), reshape_rules(), transpose_rules(),
                      cast_rules(), clip_rules(), slice_rules(), concat_rules(), control_rules()});
}

}  // namespace cleave
