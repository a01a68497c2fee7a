// Finds the conditionals and loops of TensorFlow 1, which a graph holds only as Switch, Merge and Enter nodes.
#pragma once

#include <set>

#include "formats/tensorflow/flat_graph.h"

namespace cleave::tensorflow_format {

struct Conditional {
  struct Result {
    int merge;
    // Which of the Merge's two inputs is live when the predicate holds.
    int true_input;
  };

  Edge predicate;
  std::vector<Result> results;
  // What the branches read from outside, and the predicate.
  Edges entries;
};

struct Frame {
  struct Variable {
    int merge;
    // Its Switch, or -1 if only the condition reads it.
    int branch;
    Edge initial;
    Edge next;
  };

  Edge condition;
  std::vector<Variable> variables;
  // Each Exit node, with the index of its variable.
  std::vector<std::pair<int, size_t>> exits;
  // What the loop reads from outside.
  Edges entries;
};

class Regions {
 public:
  // Only what `roots` need is looked at.
  Regions(const FlatGraph& graph, const Edges& roots);

  // Null unless the node is a Merge that ends a conditional, or an Exit of a well-formed loop.
  const Conditional* conditional_of(int merge) const;
  const Frame* frame_of(int exit) const;
  // The outputs of a node that are needed.
  const std::vector<int>& ports_of(int node) const { return ports_.at(node); }
  // Whether no other output of its node is needed.
  bool is_sole_output(Edge edge) const;

 private:
  // The predicates, each with its value, under which a node runs.
  using Guards = std::set<std::pair<Edge, int>>;

  bool is_loop_switch(int node) const;
  Guards guards_of(Edge edge) const;
  std::vector<int> predecessors(int node) const;
  void find_guards();
  void combine_guards(int node);
  void find_conditionals();
  void find_frames();
  std::string frame_entered_by(int node) const;
  void find_entries(const std::string& name, Frame& frame) const;

  const FlatGraph& graph_;
  std::map<int, std::vector<int>> ports_;
  std::vector<Guards> guards_;
  // For each Merge that ends a conditional, a conditional with that one result.
  std::map<int, Conditional> merges_;
  std::map<int, int> leaders_;
  std::map<std::string, Frame> frames_;
  std::map<int, std::string> exits_;
};

}  // namespace cleave::tensorflow_format
