#include "rules/canonical/element_order.h"

#include <algorithm>
#include <ranges>

#include "rules/canonical/operands.h"

namespace cleave {

ElementOrder::ElementOrder(const Shape& shape) : is_known_(product(shape) != 0) { append({product(shape), 1}); }

void ElementOrder::append(const Run& run) {
  if (run.size == 1) return;
  if (!runs_.empty() && runs_.back().stride == run.size * run.stride) {
    runs_.back() = {runs_.back().size * run.size, run.stride};
  } else {
    runs_.push_back(run);
  }
}

ElementOrder& ElementOrder::transpose(const Shape& shape, const Ints& perm) {
  std::vector<std::vector<Run>> axes;
  size_t next = 0;
  for (Dim wanted : shape) {
    std::vector<Run>& axis = axes.emplace_back();
    while (is_known_ && wanted != 1 && next < runs_.size()) {
      Run& run = runs_[next];
      if (const auto rest = exact_div(wanted, run.size)) {
        axis.push_back(runs_[next++]);
        wanted = *rest;
      } else if (const auto inner = exact_div(run.size, wanted)) {
        axis.push_back({std::exchange(wanted, 1), run.stride * *inner});
        run.size = *inner;
      } else {
        is_known_ = false;
      }
    }
    is_known_ &= wanted == 1;
  }
  is_known_ &= next == runs_.size();
  runs_.clear();
  for (const int64_t axis : perm) {
    for (const Run& run : axes[axis]) append(run);
  }
  return *this;
}

ElementOrder& ElementOrder::apply(const Node& node) {
  if (node.has(kReshapes)) return *this;
  const Shape& from = node.input(0)->shape();
  const Shape& to = node.output()->shape();
  if (node.is(op::Transpose)) return transpose(from, node.attributes().ints("perm"));
  const Dim block = node.attributes().integer("blocksize");
  if (node.is(op::SpaceToDepth)) return transpose({from[0], from[1], to[2], block, to[3], block}, {0, 3, 5, 1, 2, 4});
  if (node.attributes().text("mode") == "DCR") {
    return transpose({from[0], block, block, to[1], from[2], from[3]}, {0, 3, 4, 1, 5, 2});
  }
  return transpose({from[0], to[1], block, block, from[2], from[3]}, {0, 1, 4, 2, 5, 3});
}

std::optional<Ints> ElementOrder::as_permutation(const Shape& source) const {
  const auto rank = std::ssize(source);
  const auto stride_before = [&](int64_t axis) { return product(std::span(source).subspan(axis)); };
  Ints perm;
  int64_t leading_units = 0;
  while (leading_units < rank && source[leading_units] == 1) perm.push_back(leading_units++);
  // Each run must be some neighbouring axes. Those of size 1 stay behind the axis before them.
  for (const Run& run : runs_) {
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
                            node->attributes().has("mode") == node->is(op::DepthToSpace);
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
