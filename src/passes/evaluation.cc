#include "passes/evaluation.h"

#include <algorithm>
#include <atomic>

#include "analysis/operands.h"

namespace cleave {

std::optional<Ints> fixed_shape(const Value* value) {
  return value->has_shape() ? to_ints(value->shape()) : std::nullopt;
}

std::optional<size_t> result_bytes(const Node& node) {
  size_t bytes = 0;
  for (const Value* output : node.outputs()) {
    if (output->is_omitted()) continue;
    const auto shape = fixed_shape(output);
    if (!shape) return std::nullopt;
    bytes +=
        output->dtype() == DType::kString ? byte_size_of(DType::kU8, *shape) : byte_size_of(output->dtype(), *shape);
  }
  return bytes;
}

Tensor without_holding(const Tensor& result, size_t index, const Executor::Kernel& kernel,
                       const std::vector<Tensor>& inputs) {
  if (result.is_small() || result.dtype() == DType::kString) return result;
  static std::atomic<int64_t> evaluations = 0;
  const std::string name = format("evaluation {}", ++evaluations);
  return Tensor::recipe(name, result.dtype(), result.shape(), inputs, [kernel, index](auto sources, auto out) {
    const Bytes bytes = kernel(sources)[index].bytes();
    std::copy_n(bytes.data(), out.size(), out.data());
  });
}

std::vector<const Node*> constant_cone(const Node& end, bool (*is_acceptable)(const Node&)) {
  constexpr size_t kMostNodes = 64;
  std::vector<const Node*> nodes{&end};
  for (size_t next = 0; next < nodes.size(); ++next) {
    if (nodes.size() > kMostNodes || &nodes[next]->graph() != &end.graph() || !is_acceptable(*nodes[next])) return {};
    for (const Value* input : nodes[next]->inputs()) {
      if (input == nullptr || input->constant() != nullptr) continue;
      if (input->producer() == nullptr) return {};
      if (std::ranges::count(nodes, input->producer()) == 0) nodes.push_back(input->producer());
    }
  }
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return Graph::precedes(*a, *b); });
  return nodes;
}

bool may_fold(const Node& node) {
  return node.subgraphs().empty() && !is_unpredictable(node) && !node.is(op::DequantizeLinear);
}

}  // namespace cleave
