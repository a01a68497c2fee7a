// What a reader needs to know besides the model's path.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace cleave {

struct SourceOptions {
  // Files of ONNX functions in text form, which give bodies to operators that cleave does not know.
  std::vector<std::string> defines;
  // Facts that a file does not record, such as "align_corners".
  std::map<std::string, std::string> assumptions;

  // TensorFlow: the checkpoint of a graph that is not frozen, and the part of a SavedModel to read.
  std::string checkpoint;
  std::vector<std::string> tags;
  std::string signature;
  // TensorFlow: a file in the form of Model Optimizer's, which says what parts of the graph become one custom node
  // each.
  std::string collapse;
  // MXNet: the weights, if they are not beside the graph.
  std::vector<std::string> params;

  bool operator==(const SourceOptions&) const = default;
};

}  // namespace cleave
