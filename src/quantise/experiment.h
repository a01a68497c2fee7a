// A copy of a model that is changed, written and run for a measurement.
#pragma once

#include <unordered_map>

#include "base/output.h"
#include "ir/model.h"
#include "ops/expr/expr.h"
#include "runtime/session.h"

namespace cleave {

// Two experiments on one model can be compared even if it draws random numbers, since both get the same.
class Experiment {
 public:
  // Its file goes into a temporary folder under `folder`, and lasts as long as this object.
  Experiment(const Model& original, const std::string& folder);

  Model& model() const { return *model_; }
  Node& copy_of(const Node& original) const { return *copies_.at(&original); }

  // Adds an output that holds these float vectors, joined. `node` is a copy, and lies in no subgraph. Its readers wait
  // for the figures, so that the runtime frees each tensor as early as it did before.
  void observe(Node& node, const std::function<Exprs(Builder&)>& figures);

  // Adds what is to stand for a node with one output.
  using Form = std::function<Value*(Builder& builder, const Node& node)>;
  // Moves a node's copy into the second branch of an If, whose first branch has this form of it.
  void make_switchable(const Node& original, Value* condition, const Form& form);

  RuntimeSession open(const SessionOptions& options);

 private:
  TemporaryFolder folder_;
  std::unique_ptr<Model> model_;
  std::unordered_map<const Node*, Node*> copies_;
};

// Whether it has nodes whose numbers an Experiment fixes.
bool draws_noise(const Graph& graph);

}  // namespace cleave
