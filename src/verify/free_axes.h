// The free dimensions of a graph's inputs, as all of verification sees them.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "verify/feeds.h"

namespace cleave {

struct FreeAxis {
  std::string name;
  bool is_batch;
};

std::vector<FreeAxis> free_axes(const Graph& graph);
std::string name_of_free_axis(Dim size, int64_t axis);

// The sizes inside a graph, for given sizes of its inputs.
class SizeBinding {
 public:
  SizeBinding(const Graph& graph, const Sizes& sizes);

  // Empty if it does not follow from them.
  std::optional<int64_t> value_of(Dim size) const;

 private:
  struct Hash {
    size_t operator()(Dim size) const { return size.hash(); }
  };

  std::unordered_map<Dim, int64_t, Hash> values_;
};

}  // namespace cleave
