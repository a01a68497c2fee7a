// What a graph does besides computing its outputs: it writes variables, and it asserts. Control edges order both.
#pragma once

#include <map>

#include "formats/tensorflow/flat_graph.h"

namespace cleave::tensorflow_format {

struct Effects {
  // A variable that is written, and whose earlier value matters.
  struct State {
    int variable;
    Edge next;
  };
  struct Assertion {
    int node;
    Edge condition;
  };

  std::vector<State> states;
  std::vector<Assertion> assertions;
  // The nodes that wait for a write that cannot be followed, each with why.
  std::map<const Operation*, std::string> refusals;

  // The outputs, and then the edges that these effects need.
  Edges roots_with(Edges outputs) const;
};

// Rewires the graph, so that each write gives the variable's new value, and whatever waits for it reads that value.
Effects trace_effects(FlatGraph& graph, const GraphDef& definition, const Edges& outputs);

// Throws Error if a branch or a loop body writes a variable.
void refuse_writes(const FlatGraph& function, const GraphDef& definition);

}  // namespace cleave::tensorflow_format
