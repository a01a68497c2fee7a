// The inputs on which a plan is measured, and what the source gives for them, with fixed noise if it draws any.
#pragma once

#include "compiler/source.h"
#include "verify/reference.h"

namespace cleave {

struct Examples {
  Samples inputs;
  // For each sample, in the order of the graph's outputs.
  std::vector<Outputs> expected;
};

// All the user's samples. The source must outlive the result, whose outputs lie in a file under `folder`.
Examples given_examples(Source& source, const CompileOptions& options, const std::string& folder);
// The hardest of the made-up inputs. The reference must have a trial, and outlive the result.
Examples made_up_example(const Reference& reference, Source& source, const CompileOptions& options,
                         const std::string& folder);

}  // namespace cleave
