// The parameters, buffers and constants in an archive.
#pragma once

#include "formats/torch/archive.h"
#include "formats/torch/program.h"

namespace cleave::torch_format {

class Weights {
 public:
  Weights(Archive& archive, const std::string& model_name);

  // By its qualified name. Tied weights are views of the same bytes, so a model takes them for one constant.
  Tensor read(const std::string& name);

 private:
  Archive& archive_;
  // Their paths are within the archive.
  std::map<std::string, Payload> payloads_;
};

}  // namespace cleave::torch_format
