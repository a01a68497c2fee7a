// Holds compiled files against their source, and finds the rewrite that broke one.
#pragma once

#include <functional>

#include "compiler/source.h"
#include "verify/judge.h"

namespace cleave {

// Runs the source, which must outlive the result. If it cannot run, every verdict is "inconclusive".
Judge judge_for(Source& source, const SessionOptions& session, const ReferenceOptions& options);

class Checker {
 public:
  Checker(Source& source, const CompileOptions& options);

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

// The number of the first patch after which `is_right` fails, given that it fails after all `patch_count`.
// 0 if it fails with none.
int64_t first_bad_patch(int64_t patch_count, const std::function<bool(int64_t patch_limit)>& is_right);

}  // namespace cleave
