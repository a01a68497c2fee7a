// What a RuntimeSession needs of a runtime other than ONNX Runtime. Its methods mean what the session's do.
#pragma once

#include "runtime/session.h"

namespace cleave {

class Engine {
 public:
  virtual ~Engine() = default;

  virtual const std::vector<std::string>& output_names() const = 0;
  virtual std::vector<std::vector<Tensor>> run_values(const Feed& feed) = 0;
  virtual std::function<void()> bind(const Feed& feed) = 0;
  virtual std::string finish_profile() = 0;
};

}  // namespace cleave
