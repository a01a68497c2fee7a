// Holds compiled files against their source.
#pragma once

#include <functional>

#include "compiler/source.h"
#include "passes/fp16/ranges.h"
#include "verify/judge.h"

namespace cleave {

// Runs the source, which must outlive the result. If it cannot run, every verdict is "inconclusive".
Judge judge_for(Source& source, const SessionOptions& session, const ReferenceOptions& options);

class Checker {
 public:
  Checker(Source& source, const CompileOptions& options);

  const Reference& reference() const { return judge_.reference(); }

  // A file with `ai.cleave` operators is run with the kernels, and once more without them.
  Verification check(const std::string& path, bool uses_kernels);

 private:
  Verification check_expected_outputs(const Judge::Open& open, const Verification& against_source) const;

  const Source& source_;
  const CompileOptions& options_;
  Numerics numerics_;
  SessionOptions session_;
  Judge judge_;
};

// Runs the meter on the inputs that verification uses. Throws Error if the model takes none of them.
void measure_ranges(RangeMeter& meter, const Source& source, const CompileOptions& options);

// For a model with operators that only a GPU runs: throws InternalError unless ONNX Runtime accepts its nodes, types
// and shapes. It takes the model's weights away.
void check_against_runtime_schemas(Model& model);

}  // namespace cleave
