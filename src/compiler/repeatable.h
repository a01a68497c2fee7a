// Opens a model as it is, or a copy with fixed noise if it draws any.
#pragma once

#include <optional>

#include "compiler/source.h"
#include "quantise/experiment.h"

namespace cleave {

class Repeatable {
 public:
  // The source must outlive this object, and this object its sessions. A copy is written under `folder`.
  Repeatable(Source& source, bool keeps_kernels, const std::string& folder);

  RuntimeSession open(const SessionOptions& options) { return copy_ ? copy_->open(options) : source_.open(options); }

 private:
  Source& source_;
  std::optional<Experiment> copy_;
};

}  // namespace cleave
