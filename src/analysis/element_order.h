// The order in which a chain of Reshapes, Transposes and block moves leaves a tensor's elements. Two chains with equal
// orders and equal final shapes compute the same, however they are spelled.
#pragma once

#include "analysis/view.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

class ElementOrder {
 public:
  // The elements of a tensor of this shape, as they lie.
  explicit ElementOrder(const Shape& shape);

  // Views the elements under `shape`, and transposes that. The order becomes unknown if the view cuts across the
  // earlier moves.
  ElementOrder& transpose(const Shape& shape, const Ints& perm);
  // For a node of which `rearranges` holds.
  ElementOrder& apply(const Node& node);

  // False if either is unknown.
  bool is_same_as(const ElementOrder& other) const;
  // The permutation that gives this order to a tensor of the first shape, `source`, if one does.
  std::optional<Ints> as_permutation(const Shape& source) const;

 private:
  std::optional<View> view_;
};

// Whether the node only moves its first input's elements about, between known shapes.
bool rearranges(const Node* node);

// The nearest such nodes that lead up to `value`, the last first. Each but that is read only by the next.
std::vector<const Node*> rearrangements_before(const Value* value);

// The order in which such a chain leaves the elements.
ElementOrder order_after(std::span<const Node* const> chain);

}  // namespace cleave
