#include "compiler/repeatable.h"

#include "formats/onnx/onnx.h"
#include "targets/onnx/lowering.h"

namespace cleave {

Repeatable::Repeatable(Source& source, bool keeps_kernels, const std::string& folder) : source_(source) {
  if (!draws_noise(source.model().graph())) return;
  const ReadResult stored =
      keeps_kernels ? onnx_format::read_file(source.path(), {.keep_cleave_operators = true}) : ReadResult{};
  Rewriter rewriter(copy_.emplace(keeps_kernels ? *stored.model : source.model(), folder).model(), {});
  decompose_unwritable_nodes(rewriter);
}

}  // namespace cleave
