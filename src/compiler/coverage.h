// Holds a verdict to the branches that its inputs took.
#pragma once

#include "compiler/source.h"
#include "verify/reference.h"

namespace cleave {

// The source must outlive it. A model that cannot be traced takes no branch.
TraceBranches tracer_of(const Source& source, const SessionOptions& session);

// A verified result with a changed branch that no verified trial took becomes inconclusive.
void require_coverage(Verification& verdict, const Reference& reference, const Source& source,
                      const std::string& result, const SessionOptions& session);

}  // namespace cleave
