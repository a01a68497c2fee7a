#include "compiler/explainer.h"

#include <algorithm>

#include "base/strings.h"

namespace cleave {
namespace {

// The names that a node answers to: those of its source nodes, and of its result.
std::vector<std::string> names_of(const Node& node) {
  std::vector<std::string> names{node.output()->label()};
  for (const auto& origin : node.origins()) names.push_back(origin->name);
  return names;
}

bool any_contains(const std::vector<std::string>& names, const std::string& part) {
  return std::ranges::any_of(names, [&](const std::string& name) { return name.find(part) != std::string::npos; });
}

}  // namespace

Explainer::Explainer(std::vector<std::string> topics, const Rules& rules, const Graph& graph)
    : topics_(std::move(topics)), was_seen_(topics_.size()) {
  if (topics_.empty()) return;
  std::vector<std::string> names;
  for_each_node(graph, [&](const Node& node) { std::ranges::copy(names_of(node), std::back_inserter(names)); });
  for (const std::string& topic : topics_) {
    is_rule_.push_back(std::ranges::count(rules, topic, &Rule::name) > 0);
    if (is_rule_.back() || any_contains(names, topic)) continue;
    for (const Rule& rule : rules) names.emplace_back(rule.name);
    fail_usage("there is no rule or node \"{}\" to explain{}", topic, suggest(topic, names));
  }
}

void Explainer::observe(const RewriteEvent& event) {
  std::vector<std::string> names = names_of(event.root);
  for (const Node* node : event.removed) std::ranges::copy(names_of(*node), std::back_inserter(names));
  bool is_wanted = false;
  for (size_t i = 0; i < topics_.size(); ++i) {
    if (is_rule_[i] ? event.rule.name != topics_[i] : !any_contains(names, topics_[i])) continue;
    was_seen_[i] = true;
    is_wanted = true;
  }
  if (!is_wanted) return;

  const Explanation explanation{std::string(event.rule.name), event.root.describe(), std::string(event.decline_reason)};
  const auto [place, is_new] = places_.try_emplace({explanation.rule, explanation.node}, explanations_.size());
  if (is_new) {
    explanations_.push_back(explanation);
  } else if (!explanations_[place->second].reason.empty()) {
    explanations_[place->second] = explanation;
  }
}

std::vector<Explanation> Explainer::explanations() const {
  std::vector<Explanation> all = explanations_;
  for (size_t i = 0; i < topics_.size(); ++i) {
    if (was_seen_[i]) continue;
    all.push_back(is_rule_[i] ? Explanation{topics_[i], "", "nothing in the graph has its pattern"}
                              : Explanation{"", topics_[i], "no rule's pattern ends in such a node"});
  }
  return all;
}

}  // namespace cleave
