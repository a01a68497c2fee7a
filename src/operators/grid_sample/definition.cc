#include "ops/stored/definition.h"
#include "operators/grid_sample/grid_sample.h"

namespace cleave {
namespace {

namespace stored = abi::grid_sample;

Types infer_bilinear_grid_sample(const Node& node) {
  if (!have_shapes(node.inputs())) return with_shape(node, std::nullopt);
  const Value& x = *node.input(abi::kInput);
  const Value& grid = *node.input(stored::kGrid);
  if (x.rank() != 4 || grid.rank() != 4) fail("the inputs are {} and {}, expected rank 4", x.type(), grid.type());
  return with_shape(node, Shape{x.dim(0), x.dim(1), grid.dim(1), grid.dim(2)});
}

Values decompose_bilinear_grid_sample(const Node& node, Builder& builder) {
  const Attributes settings{{attr::kAlignCorners, node.get(stored::kAlignCorners)},
                            {attr::kPaddingMode, node.get(stored::kPaddingMode)}};
  NodeSpec spec(op::GridSample, node.inputs(), settings);
  spec.declared = {node.output()->type()};
  return {builder.add_node(std::move(spec)).output()};
}

const StoredOperators kGridSampleRegistered{&op::BilinearGridSample};

}  // namespace

const OpDef op::BilinearGridSample =
    stored_operator<abi::kGridSample, infer_bilinear_grid_sample>({.decompose = decompose_bilinear_grid_sample});

}  // namespace cleave
