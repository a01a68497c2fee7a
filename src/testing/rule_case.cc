#include "testing/rule_case.h"

#include <algorithm>

#include "base/strings.h"
#include "compiler/pipeline.h"
#include "ir/verifier.h"
#include "testing/graph_equality.h"

namespace cleave::testing {
namespace {

Rules rules_named(std::string_view names) {
  const Rules all = all_rules(shared_executor());
  Rules chosen;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(','));
    const auto found = std::ranges::find(all, name, &Rule::name);
    if (found == all.end()) bug("there is no rule \"{}\"", name);
    chosen.push_back(*found);
    names.remove_prefix(std::min(names.find_first_not_of(", ", name.size()), names.size()));
  }
  return chosen;
}

// The graph's text up to and with the brace that opens its body.
std::string_view header_of(std::string_view graph) { return graph.substr(0, graph.find('{', graph.find("=>")) + 1); }

template <class Check>
void report(const RuleCase::Place& place, const Check& check) {
  std::string problem;
  try {
    problem = check();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (!problem.empty()) ADD_FAILURE_AT(place.file_name(), static_cast<int>(place.line())) << problem;
}

}  // namespace

struct RuleCase::Result {
  ParsedModel parsed;
  bool changed = false;
  bool changed_again = false;
  std::vector<std::string> reasons;

  std::string describe() const {
    return format("\n{}declined: {}", print_graph(parsed.model->graph()), join(reasons, "; "));
  }
};

RuleCase::RuleCase(std::string_view rule_names, std::string graph)
    : RuleCase(rules_named(rule_names), std::move(graph)) {}

RuleCase RuleCase::with(std::string_view from, std::string_view to) const {
  RuleCase changed = *this;
  changed.graph_ = replaced(graph_, from, to);
  return changed;
}

RuleCase RuleCase::at_opset(int opset) const {
  RuleCase changed = *this;
  changed.opset_ = opset;
  return changed;
}

RuleCase::Result RuleCase::rewrite() const {
  Result result{parse(graph_, opset_.value_or(kTestOpset))};
  RewriteOptions options;
  options.observe = [&](const RewriteEvent& event) {
    if (event.patch_number == 0) result.reasons.emplace_back(event.decline_reason);
  };
  Rewriter rewriter(*result.parsed.model, options);
  const Legality legality = opset_ ? Legality::kWritable : Legality::kDecomposable;
  result.changed = rewriter.run(rules_, legality);
  check_invariants(result.parsed.model->graph());
  // Inferred anew, so that a rule cannot rest on a type that only the old graph proved.
  result.parsed.model->graph().infer_afresh();
  result.changed_again = rewriter.run(rules_, legality);
  return result;
}

std::string RuleCase::why_not_become(std::string_view statements) const {
  const int opset = opset_.value_or(kTestOpset);
  const Result result = rewrite();
  if (!result.changed) return "no rule fired" + result.describe();
  if (result.changed_again) return "a second pass changed the graph again" + result.describe();
  const ParsedModel expected = parse(format("{} {}\n}}", header_of(graph_), statements), opset);
  const std::string difference = first_difference(expected, result.parsed.model->graph());
  if (!difference.empty()) return difference + result.describe();

  const ParsedModel source = parse(graph_, opset);
  const std::string source_file = to_onnx(*source.model);
  const std::string disagreement =
      first_disagreement(source.model->graph(), source_file, to_onnx(*result.parsed.model));
  return disagreement.empty() ? "" : "the answers differ: " + disagreement + result.describe();
}

std::string RuleCase::why_not_left_alone(std::string_view reason) const {
  const Result result = rewrite();
  if (result.changed) return "a rule fired" + result.describe();
  if (reason.empty()) return result.reasons.empty() ? "" : "a rule matched" + result.describe();
  const auto mentions_it = [&](const std::string& given) { return given.find(reason) != std::string::npos; };
  return std::ranges::any_of(result.reasons, mentions_it) ? ""
                                                          : format("no reason has \"{}\"{}", reason, result.describe());
}

void RuleCase::becomes(std::string_view statements, Place place) const {
  report(place, [&] { return why_not_become(statements); });
}

void RuleCase::declines(std::string_view reason, Place place) const {
  report(place, [&] { return why_not_left_alone(reason); });
}

void RuleCase::does_not_match(Place place) const {
  report(place, [&] { return why_not_left_alone(""); });
}

}  // namespace cleave::testing
