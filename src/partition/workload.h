// A model as the planner sees it: tasks that are never cut, the tensors between them, and their weights.
#pragma once

#include <unordered_map>

#include "ir/model.h"
#include "partition/schedule.h"

namespace cleave {

using Nodes = std::vector<const Node*>;

struct Task {
  // The operator.
  const Node* node = nullptr;
  // That, with the DequantizeLinear and QuantizeLinear nodes around it, in order.
  Nodes group;
  // The nodes that compute its weights from constants. Each segment that needs one gets a copy.
  Nodes preparation;
  Values weights;
  // Floating-point operations, or for operators that have no count, the elements that they write.
  double work = 0;
  // It depends on no input but the constant ones.
  bool once = false;
};

class Workload {
 public:
  // Readies the graph for cutting: every value gets a name of its own, and every output a node. After that the graph
  // must not change. Throws Error if `constant_inputs` names no input.
  Workload(Model& model, const std::vector<std::string>& constant_inputs);

  const Model& model() const { return model_; }
  // In a topological order.
  const std::vector<Task>& tasks() const { return tasks_; }
  const std::vector<Transfer>& transfers() const { return transfers_; }
  double total_work() const { return total_work_; }
  // The task that computes it; -1 for an input or a weight.
  int producer_of(const Value& value) const;

 private:
  void form_tasks();
  void connect_tasks(const Values& constant_inputs);

  Model& model_;
  std::vector<Task> tasks_;
  std::vector<Transfer> transfers_;
  std::unordered_map<const Node*, int> task_of_;
  double total_work_ = 0;
};

// Sizes that vary count as typical ones.
int64_t estimated_bytes(const Value& value);

}  // namespace cleave
