// The strict harness for rule tests.
//
//   const RuleCase c{"remove-dropout", "g (f32[N,4] x) => (y) { d = Dropout(x)  y = Neg(d) }"};
//   c.becomes("y = Neg(x)");
//   c.with("Dropout(x)", "Dropout(x, 0.5, bool{1})").declines("training");
#pragma once

#include <gtest/gtest.h>

#include <source_location>
#include <string>

#include "rewrite/rule.h"
#include "testing/models.h"

namespace cleave::testing {

class RuleCase {
 public:
  using Place = std::source_location;

  // `rule_names` is separated by commas.
  RuleCase(std::string_view rule_names, std::string graph);
  RuleCase(Rules rules, std::string graph) : rules_(std::move(rules)), graph_(std::move(graph)) {}

  // A copy with every `from` in the graph's text replaced. It is an error if there is none.
  [[nodiscard]] RuleCase with(std::string_view from, std::string_view to) const;
  // A copy in which new nodes must be writable at this opset. Otherwise they may also be decomposable.
  [[nodiscard]] RuleCase at_opset(int opset) const;

  // The rules turn the graph into one with these statements and the same inputs and outputs; a second pass changes
  // nothing; and both give the same answers.
  void becomes(std::string_view statements, Place place = Place::current()) const;
  // Nothing changes, and some rule gives a reason that contains this.
  void declines(std::string_view reason, Place place = Place::current()) const;
  // Nothing changes, and no rule even matches.
  void does_not_match(Place place = Place::current()) const;

 private:
  struct Result;
  Result rewrite() const;
  std::string why_not_become(std::string_view statements) const;
  std::string why_not_left_alone(std::string_view reason) const;

  Rules rules_;
  std::string graph_;
  std::optional<int> opset_;
};

}  // namespace cleave::testing
