// Which of a model's subgraphs ran: the branches of its Ifs and the bodies of its loops.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/session.h"

namespace cleave {

// By their places in `branches_of`.
using BranchSet = std::set<size_t>;
// Runs a model on each set of inputs, and tells which branches that took.
using TraceBranches = std::function<std::vector<BranchSet>(const std::vector<Feed>&)>;

// Without those that are empty, or that a condition known beforehand rules out.
std::vector<const Subgraph*> branches_of(const Graph& graph);

// `the then_branch of If "/rate"`
std::string describe(const Subgraph& branch);

// Whether they have the same nodes and constants, and read values of the same names from outside.
bool are_identical(const Graph& first, const Graph& second);

// Opens the model with ONNX Runtime's profiler, whose trace names each node that runs. It renames the model's nodes.
std::vector<BranchSet> trace_branches(Model& model, SessionOptions options, const std::vector<Feed>& feeds);

}  // namespace cleave
