// Holds compiled files against their source.
#pragma once

#include <functional>

#include "compiler/source.h"
#include "targets/target.h"
#include "verify/judge.h"

namespace cleave {

// Runs the source, which must outlive the result. If it cannot run, no verdict is "verified".
Judge judge_for(Source& source, const SessionOptions& session, ReferenceOptions options);

// Tells which outputs of a file that was compiled with a lower --precision are computed in 16 bits.
std::function<bool(const std::string&)> narrowed_outputs(const std::string& path);

// Why running the source shows only cleave's own reading of it; empty if it runs as it is.
std::string unchecked_translation(const Source& source);

// A graph that is not yet lowered is checked on the CPU, since the target's device may compute parts of it wrongly.
enum class CheckedOn : uint8_t { kTarget, kCpu };

class Checker {
 public:
  Checker(Source& source, const CompileOptions& options, const TargetDef& target, CheckedOn place = CheckedOn::kTarget);

  const Reference& reference() const { return judge_.reference(); }

  // For a file of the target's format, or a manifest.
  Verification check(const std::string& path, bool uses_kernels);
  // Writes a finished graph as ONNX, under `folder`, and runs that on the CPU in place of the target's own runtime.
  Verification check_as_onnx(Model& model, const std::string& folder);

 private:
  Verification check(const std::string& path, bool uses_kernels, CheckedOn place);
  void check_expected_outputs(const Way& way, Verification& verdict) const;
  void state_limits(Verification& verdict) const;

  const Source& source_;
  const CompileOptions& options_;
  const TargetDef& target_;
  CheckedOn place_;
  SessionOptions session_;
  Samples data_;
  Judge judge_;
};

// Throws InconclusiveError for a verdict with which `output` must not be written: under --strict, or over the source.
void refuse_if_unproved(const Verification& verdict, const Source& source, const std::string& output,
                        const CompileOptions& options);

// Calls `run` on the inputs that verification uses. Throws Error if the model takes none of them.
void run_on_samples(const RunSample& run, const Source& source, const CompileOptions& options);

}  // namespace cleave
