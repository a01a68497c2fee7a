#include "targets/cpu/cpu.h"

namespace cleave {

Rules cpu_rules() { return {}; }

void lower_to_cpu(Rewriter& rewriter, const Rules& cleanup) {
  rewriter.run(concatenate({cleanup, cpu_rules()}), Legality::kDecomposable);
}

}  // namespace cleave
