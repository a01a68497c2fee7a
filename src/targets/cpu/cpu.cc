#include "targets/cpu/cpu.h"

#include "targets/cpu/families.h"

namespace cleave {

Rules cpu_rules() {
  return concatenate({linear_rules(), image_rules(), layout_rules(), epilogue_rules(), prologue_rules()});
}

void lower_to_cpu(Rewriter& rewriter, const Rules& cleanup) {
  rewriter.run(concatenate({cleanup, cpu_rules()}), Legality::kDecomposable);
}

}  // namespace cleave
