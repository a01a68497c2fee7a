#include "verify/cost.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/queries.h"
#include "verify/decoder.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

// In doubles, which cannot overflow.
std::optional<double> element_count(const Value& value, const SizeBinding& binding) {
  if (!value.has_shape()) return std::nullopt;
  double count = 1;
  for (const Dim size : value.shape()) {
    const std::optional<int64_t> known = binding.value_of(size);
    if (!known) return std::nullopt;
    count *= static_cast<double>(std::max<int64_t>(*known, 0));
  }
  return count;
}

// The size of a cache's heads is no number of positions, even where it is free.
double positions_of(const Value& input, const SizeBinding& binding, const Sizes& implied) {
  double positions = 1;
  for (int64_t axis = 0; input.has_shape() && axis < input.rank(); ++axis) {
    const Dim size = input.dim(axis);
    if (!size.is_constant() && !implied.contains(name_of_free_axis(size, axis)))
      positions *= static_cast<double>(binding.value_of(size).value_or(1));
  }
  return positions;
}

double flops_of(const Node& node, const SizeBinding& binding, double positions) {
  if (node.op().flops == nullptr && !node.has(kOpaque)) return 0;
  if (node.op().flops != nullptr && have_shapes(node.inputs()) && node.output()->has_shape()) {
    if (const auto flops = binding.value_of(node.op().flops(node))) return static_cast<double>(*flops);
  }
  double weights = 0;
  for (const Value* input : node.inputs()) {
    if (input != nullptr && input->constant() != nullptr) weights += static_cast<double>(input->constant()->count());
  }
  return 2 * weights * positions;
}

}  // namespace

Cost cost_of(const Graph& graph, const Sizes& sizes) {
  const SizeBinding binding(graph, sizes);
  const Sizes implied = sizes_implied_by_caches(graph);
  Cost cost;
  for (const Value* input : graph.inputs())
    cost.positions = std::max(cost.positions, positions_of(*input, binding, implied));
  for_each_node(graph, [&](const Node& node) {
    cost.flops += flops_of(node, binding, cost.positions);
    for (const Value* output : node.outputs()) {
      if (output->is_omitted()) continue;
      const std::optional<double> count = element_count(*output, binding);
      cost.is_complete &= count.has_value();
      // It is no larger than the file, whatever the sizes.
      if (node.is(op::Transpose) && node.input(0)->constant() != nullptr) continue;
      const double bytes = std::min(count.value_or(0) * bit_width(output->dtype()) / 8, 0x1p63);
      cost.largest_tensor_bytes = std::max(cost.largest_tensor_bytes, static_cast<uint64_t>(bytes));
    }
  });
  return cost;
}

}  // namespace cleave
