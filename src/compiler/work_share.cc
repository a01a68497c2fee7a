#include "compiler/work_share.h"

#include <algorithm>

#include "analysis/operands.h"

namespace cleave {
namespace {

// A core does about this much arithmetic in the time that it moves a byte.
constexpr double kFlopsPerByte = 16;

class TypicalSizes {
 public:
  explicit TypicalSizes(const Graph& graph) {
    for (const Value* input : graph.inputs()) {
      if (input->has_shape() && input->rank() > 1) batches_.push_back(input->dim(0));
    }
  }

  double value_of(Dim size) const {
    constexpr int64_t kOtherSize = 128;
    const auto typical = [&](Dim symbol) { return Dim(std::ranges::count(batches_, symbol) > 0 ? 1 : kOtherSize); };
    return static_cast<double>(std::max<int64_t>(size.substitute(typical).constant().value_or(kOtherSize), 0));
  }

  double bytes_of(const Value* value) const {
    if (value == nullptr || value->is_omitted() || !value->has_shape()) return 0;
    double bytes = bit_width(value->dtype()) / 8.0;
    // Where inference has lost most of a shape, few of its axes are really long.
    int long_free_axes = 0;
    for (const Dim size : value->shape()) {
      const double length = value_of(size);
      if (size.is_constant() || length <= 1 || ++long_free_axes <= 2) bytes *= length;
    }
    return bytes;
  }

 private:
  std::vector<Dim> batches_;
};

// In the time of one byte.
double work_of(const Node& node, const TypicalSizes& sizes) {
  if (node.has(kReshapes) || is_one_of(node, {&op::Shape, &op::Size}) || !node.subgraphs().empty()) return 0;
  double written = 0;
  for (const Value* output : node.outputs()) written += sizes.bytes_of(output);
  // These read only what they write.
  if (is_one_of(node, {&op::Gather, &op::GatherElements, &op::GatherND, &op::Slice})) return 2 * written;
  double read = 0;
  for (const Value* input : node.inputs()) read += sizes.bytes_of(input);
  const bool has_flops = node.op().flops != nullptr && have_shapes(node.inputs()) && node.output()->has_shape();
  return read + written + (has_flops ? sizes.value_of(node.op().flops(node)) / kFlopsPerByte : 0);
}

}  // namespace

double runtime_share(const Graph& graph) {
  const TypicalSizes sizes(graph);
  double on_kernels = 0;
  double left = 0;
  for_each_node(graph, [&](const Node& node) {
    (node.op().domain == kCleaveDomain ? on_kernels : left) += work_of(node, sizes);
  });
  return on_kernels > 0 ? left / (left + on_kernels) : 1;
}

}  // namespace cleave
