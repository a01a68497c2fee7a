// The --layout edit: says which axis of an input or output is which, and may reorder them.
#pragma once

#include <optional>

#include "cleave/compile.h"
#include "ir/graph.h"

namespace cleave {

// NAME(nhwc), NAME(nhwc->nchw) or NAME([n,h,w,c]->[n,c,h,w]). With one input, the name and brackets may be left out.
struct LayoutEdit {
  std::string name;
  // A word for each axis, in lower case.
  std::vector<std::string> source;
  // Empty if the order stays.
  std::vector<std::string> target;

  std::optional<int64_t> axis_of(std::string_view word) const;
};

// Throws UsageError.
std::vector<LayoutEdit> parse_layouts(const std::vector<std::string>& lists);

// Where the layouts put an axis of this input, such as "c" or "n".
std::optional<int64_t> declared_axis(const Edits& edits, const Value& input, std::string_view word);

// The caller then feeds and receives the target layouts.
void change_layouts(Graph& graph, const Edits& edits);

}  // namespace cleave
