#include "targets/cpu/cpu.h"

#include "targets/cpu/families.h"

namespace cleave {
namespace {

Rules main_rules() {
  return concatenate({linear_rules(), image_rules(), batch_norm_rules(), layout_rules(), epilogue_rules(),
                      prologue_rules(), transformer_rules()});
}

}  // namespace

Rules cpu_rules() {
  return concatenate({main_rules(), residual_norm_rules(), matmul_rules(), tile_rules({}), int16_rules()});
}

void lower_to_cpu(Rewriter& rewriter, const Rules& cleanup) {
  rewriter.run(concatenate({cleanup, main_rules()}), Legality::kDecomposable);
  // A sum costs least in the epilogue of the product before it, so the norms take only those that are left.
  rewriter.run(residual_norm_rules(), Legality::kDecomposable);
  // Last, when the Transposes that could cancel have done so.
  rewriter.run(matmul_rules(), Legality::kDecomposable);
  rewriter.run(tile_rules(find_full_precision_layers(rewriter.model().graph())), Legality::kDecomposable);
}

}  // namespace cleave
