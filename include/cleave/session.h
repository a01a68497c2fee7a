// Runs a model, or the manifest of a split one, on arrays.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cleave/array.h"
#include "cleave/run.h"

namespace cleave {

using Arrays = std::map<std::string, Array>;

class CLEAVE_API Session {
 public:
  // Loads the kernel library if the model has a use for it. `data` and `dims` of the options play no part.
  explicit Session(const std::string& model, const RunOptions& options = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  // Copies nothing, unless an input must be converted to the model's type. Safe from several threads at once.
  // The results may outlive the session, whose memory they then hold.
  Arrays run(const Arrays& inputs) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace cleave
