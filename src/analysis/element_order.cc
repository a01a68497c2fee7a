#include "analysis/element_order.h"

#include <algorithm>
#include <ranges>

#include "analysis/operands.h"

namespace cleave {

ElementOrder::ElementOrder(const Shape& shape) {
  if (product(shape) != 0) view_.emplace(shape);
}

ElementOrder& ElementOrder::transpose(const Shape& shape, const Ints& perm) {
  if (view_) view_ = view_->reshaped(shape);
  if (view_) view_ = view_->transposed(perm);
  return *this;
}

bool ElementOrder::is_same_as(const ElementOrder& other) const {
  return view_ && other.view_ && view_->merged_parts() == other.view_->merged_parts();
}

ElementOrder& ElementOrder::apply(const Node& node) {
  if (node.has(kReshapes)) return *this;
  const Shape& from = node.input(0)->shape();
  const Shape& to = node.output()->shape();
  if (node.is(op::Transpose)) return transpose(from, node.get(attr::kPerm));
  const Dim block = node.get(attr::kBlocksize);
  if (node.is(op::SpaceToDepth)) return transpose({from[0], from[1], to[2], block, to[3], block}, {0, 3, 5, 1, 2, 4});
  if (node.get(attr::kMode) == "DCR") {
    return transpose({from[0], block, block, to[1], from[2], from[3]}, {0, 3, 4, 1, 5, 2});
  }
  return transpose({from[0], to[1], block, block, from[2], from[3]}, {0, 1, 4, 2, 5, 3});
}

std::optional<Ints> ElementOrder::as_permutation(const Shape& source) const {
  if (!view_) return std::nullopt;
  const auto rank = std::ssize(source);
  const auto stride_before = [&](int64_t axis) { return product(std::span(source).subspan(axis)); };
  Ints perm;
  int64_t leading_units = 0;
  while (leading_units < rank && source[leading_units] == 1) perm.push_back(leading_units++);
  // Each run must be some neighbouring axes. Those of size 1 stay behind the axis before them.
  for (const View::Part& run : view_->merged_parts()) {
    for (int64_t axis = leading_units, taken = 0; axis < rank; ++axis) {
      const bool starts = source[axis] != 1 && stride_before(axis) == run.size * run.stride;
      if (taken > 0 && source[axis] != 1 && stride_before(axis) == run.stride) break;
      if (taken == 0 && !starts) continue;
      perm.push_back(axis);
      ++taken;
    }
  }
  if (std::ssize(perm) != rank || !is_permutation(perm)) return std::nullopt;
  return is_same_as(ElementOrder(source).transpose(source, perm)) ? std::optional(perm) : std::nullopt;
}

bool rearranges(const Node* node) {
  if (node == nullptr) return false;
  const bool moves_blocks = is_one_of(*node, {&op::SpaceToDepth, &op::DepthToSpace}) && node->input(0)->has_rank(4) &&
                            node->has(attr::kMode) == node->is(op::DepthToSpace);
  if (!moves_blocks && !node->has(kReshapes) && !node->is(op::Transpose)) return false;
  return have_shapes({node->input(0), node->output()});
}

std::vector<const Node*> rearrangements_before(const Value* value) {
  constexpr size_t kLongestChain = 8;
  std::vector<const Node*> chain;
  while (chain.size() < kLongestChain && rearranges(value->producer()) && (chain.empty() || value->has_one_use())) {
    chain.push_back(value->producer());
    value = chain.back()->input(0);
  }
  return chain;
}

ElementOrder order_after(std::span<const Node* const> chain) {
  ElementOrder order(chain.back()->input(0)->shape());
  for (const Node* node : std::views::reverse(chain)) order.apply(*node);
  return order;
}

}  // namespace cleave
