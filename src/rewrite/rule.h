// What a rewrite rule is. Rule files include this and nothing else from rewrite/.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ops/ops.h"
#include "ops/queries.h"
#include "rewrite/patch.h"
#include "rewrite/pattern.h"

namespace cleave {

struct Rule {
  // Verb first, with hyphens. Users give it to --disable and --explain.
  std::string_view name;
  // One line for the list of rules.
  std::string_view summary;
  // The operators that it is tried on; empty for all that are not opaque.
  std::vector<const OpDef*> roots;
  // Reads the graph and fills in the patch. An Error that it throws counts as a decline with that reason.
  std::function<Outcome(const Node& root, Patch& patch)> apply;
  // Otherwise a patch is declined if its new constants are larger than those that it frees.
  bool may_grow_file = false;
};

using Rules = std::vector<Rule>;

// The root is not what the rule is about.
inline Outcome no_match() { return {}; }

// It is, but the rewrite cannot be proved right, or would not help. --explain shows the reason.
template <class... Args>
Outcome decline(fmt::format_string<Args...> pattern, Args&&... args) {
  return {Outcome::kDeclined, format_message(pattern.get(), fmt::make_format_args(args...))};
}

Rules concatenate(std::initializer_list<Rules> families);

}  // namespace cleave
