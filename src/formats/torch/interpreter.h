// Runs through a program's instructions, and records what they compute in a graph.
#pragma once

#include <deque>

#include "formats/common/checks.h"
#include "formats/torch/sizes.h"
#include "formats/torch/squeezes.h"
#include "formats/torch/variables.h"

namespace cleave::torch_format {

using Variables = std::vector<Variable*>;

class Interpreter {
 public:
  Interpreter(SizeTable& sizes, const Body& program);

  Variable* new_variable(aten::Expr value) { return &variables_.emplace_back(value); }
  // Appends to the graph of `checks`, which take the body's assertions, and returns the body's outputs.
  Variables run(const Body& body, const Variables& arguments, Checks& checks);
  // Those of the main graph.
  const DoubtfulAxes& doubtful_axes() const { return doubtful_axes_; }
  // One entry for each instruction so far.
  const std::vector<std::string>& operators() const { return operators_; }

 private:
  class Frame;

  SizeTable& sizes_;
  int64_t most_instructions_;
  std::deque<Variable> variables_;
  std::vector<std::string> operators_;
  DoubtfulAxes doubtful_axes_;
  // Under autocast, an operator's inputs are cast to the type of its result.
  bool autocasts_ = false;
};

}  // namespace cleave::torch_format
