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

// What a rule does to the graph and to its numbers. All kinds but kQuantisation change the answers by rounding at most.
enum class RuleKind : uint8_t {
  // Removes, merges, folds or reorders operators.
  kSimplification,
  // Makes one operator out of several. Reports count these.
  kFusion,
  // Spells an operator out in plainer ones, which undoes the fusion that made it.
  kDecomposition,
  // Maps an operator to a form that the target has, or runs well.
  kLowering,
  // Computes in a narrower number format, as --precision asks.
  kQuantisation,
};

struct Rule {
  // Reads the graph and fills in the patch. A helper may decline for it by calling `throw_decline`. Any other exception
  // ends the compilation.
  using Apply = std::function<Outcome(const Node& root, Patch& patch)>;

  // Verb first, with hyphens. Users give it to --disable and --explain.
  std::string_view name;
  // One line for the list of rules.
  std::string_view summary;
  // The operators that it is tried on; empty for all that are not opaque.
  std::vector<const OpDef*> roots;
  Apply apply;
  RuleKind kind = RuleKind::kSimplification;
  // Otherwise a patch is declined if its new constants are larger than those that it frees.
  bool may_grow_file = false;
  // A second way, tried with a fresh patch unless `apply` rewrites. Its outcome is then the one that is reported.
  Apply fallback;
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
