// What a runtime must do to stand behind a RuntimeSession. ONNX Runtime, OpenVINO and the runner of manifests do.
#pragma once

#include "runtime/session.h"

namespace cleave {

class Engine {
 public:
  // The tensors of one output, named as RuntimeSession::run_named names them.
  using Output = std::vector<std::pair<std::string, Tensor>>;

  virtual ~Engine() = default;

  // These mean what the session's methods do.
  virtual const std::vector<std::string>& output_names() const = 0;
  virtual std::vector<Output> run(const Feed& feed) = 0;
  virtual std::function<void()> bind(const Feed& feed) = 0;
  virtual std::string finish_profile() = 0;
};

}  // namespace cleave
