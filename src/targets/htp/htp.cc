#include "targets/htp/htp.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "ops/queries.h"

namespace cleave::htp {
namespace {

constexpr auto kSocs = std::to_array<Soc>({{"SM8450", 36, 69},
                                           {"SM8550", 43, 73},
                                           {"SM8650", 57, 75},
                                           {"SM8750", 69, 79},
                                           {"SM8850", 87, 81},
                                           {"X1E", 60, 73}});

}  // namespace

const Soc& find_soc(std::string_view name) {
  const auto found = std::ranges::find(kSocs, name, &Soc::name);
  if (found != kSocs.end()) return *found;
  fail_usage("the chip \"{}\" is not known; --soc takes {}", name,
             join(kSocs, ", ", [](const Soc& soc) { return soc.name; }));
}

void require_fixed_shapes(const Graph& graph) {
  std::vector<std::string> flags;
  std::vector<std::string> inputs;
  for (const Value* input : graph.inputs()) {
    if (input->has_shape() && to_ints(input->shape())) continue;
    inputs.push_back(format("{} is {}", input->label(), input->type()));
    for (const Dim size : input->type().shape.value_or(Shape{Dim::unknown()})) {
      const bool is_named = size.is_symbol() && !size.has_unknown_since(0);
      const std::string flag = is_named ? format("--dim {}=N", size) : format("--input '{}[N,...]'", input->label());
      if (!size.is_constant() && std::ranges::count(flags, flag) == 0) flags.push_back(flag);
    }
  }
  if (!inputs.empty())
    fail("the HTP needs fixed shapes, but {}\nFix them with {}", join(inputs, ", and "), join(flags, " "));
}

std::string summary_of_support(const Graph& graph) {
  Support support;
  std::map<std::string, int> refusals;
  for (const Node& node : graph) {
    if (!is_fixed(node.output())) ++refusals[support.why_not(node)];
  }
  refusals.erase("");
  std::string summary = "its accuracy on the HTP was not measured, which `cleave split` does";
  for (const auto& [reason, count] : refusals)
    summary += format("\n  {} node{} for the CPU: {}", count, count == 1 ? " is" : "s are", reason);
  return summary;
}

}  // namespace cleave::htp
