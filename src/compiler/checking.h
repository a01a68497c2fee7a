// Holds compiled files against their source.
#pragma once

#include <functional>

#include "compiler/source.h"
#include "passes/fp16/ranges.h"
#include "verify/judge.h"

namespace cleave {

// Runs the source, which must outlive the result. If it cannot run, no verdict is "verified".
Judge judge_for(Source& source, const SessionOptions& session, ReferenceOptions options);

// Tells which outputs of a file that was compiled with a lower --precision are computed in 16 bits.
std::function<bool(const std::string&)> narrowed_outputs(const std::string& path);

// Why running the source shows only cleave's own reading of it; empty if it runs as it is.
std::string unchecked_translation(const Source& source);

class Checker {
 public:
  Checker(Source& source, const CompileOptions& options);

  const Reference& reference() const { return judge_.reference(); }

  Verification check(const std::string& path, bool uses_kernels);

 private:
  void check_expected_outputs(const Way& way, Verification& verdict) const;
  void state_limits(Verification& verdict) const;

  const Source& source_;
  const CompileOptions& options_;
  SessionOptions session_;
  std::optional<Feed> data_;
  Judge judge_;
};

// Throws InconclusiveError for a verdict with which `output` must not be written: under --strict, or over the source.
void refuse_if_unproved(const Verification& verdict, const Source& source, const std::string& output,
                        const CompileOptions& options);

// Runs the meter on the inputs that verification uses. Throws Error if the model takes none of them.
void measure_ranges(RangeMeter& meter, const Source& source, const CompileOptions& options);

// For a model with operators that only a GPU runs: throws InternalError unless ONNX Runtime accepts its nodes, types
// and shapes. It takes the model's weights away.
void check_against_runtime_schemas(Model& model);

}  // namespace cleave
