// Follows elements through Reshape, Transpose and Expand, so that any spelling of a rearrangement is seen as the same.
#pragma once

#include <optional>

#include "ir/node.h"

namespace cleave {

// What stands for a free size where only costs are compared.
inline constexpr int64_t kTypicalSize = 64;

// The number of elements, with that for each free size.
double typical_count(const Shape& shape);

// Where each element of a tensor lies in a dense source.
class View {
 public:
  // `size` indices, each `stride` elements of the source from the last.
  struct Part {
    Dim size;
    Dim stride;
    bool operator==(const Part&) const = default;
  };
  // Slowest first, and without parts of size 1.
  using Parts = std::vector<Part>;

  // A dense tensor as a view of itself.
  explicit View(const Shape& shape);

  View transposed(const Ints& perm) const;
  // Empty if it is not proved that the new axes are made of whole parts of the old ones.
  std::optional<View> reshaped(const Shape& shape) const;
  // The view of the node's result, if this is of its first input and the node only rearranges or repeats.
  std::optional<View> through(const Node& node) const;

  // How often each entry along the axis is repeated in a row, and the view without those repeats.
  int64_t repeats(size_t axis) const;
  View without_repeats(size_t axis) const;
  // The size of the axis's fastest part, if it has several.
  std::optional<Dim> innermost_part(size_t axis) const;

  // The axes from the slowest in the source to the fastest. Those of size 1 come first.
  Ints axes_in_source_order() const;

  // The order of the elements in as few parts as there can be, whatever the axes.
  Parts merged_parts() const;
  // Whether the elements are the source's, in the source's order.
  bool is_dense() const;

 private:
  View() = default;
  std::optional<View> expanded(const Shape& shape) const;

  std::vector<Parts> axes_;
};

// Whether View::through may follow the node.
bool moves_elements(const Node& node);

}  // namespace cleave
