// The two verdicts on a quantised file. Exactness, the kernels against their bodies, is a gate. Quality, the file
// against its source on the user's samples, is a figure that must keep to --max-error.
#pragma once

#include "cleave/error.h"
#include "cleave/run.h"
#include "compiler/source.h"
#include "quantise/calibration.h"
#include "targets/target.h"

namespace cleave {

inline constexpr std::string_view kLossUnmeasured =
    "what quantising loses was not measured; give real inputs with --data, which also makes it lose less";

// The file is sound, but loses more than --max-error allows.
class ErrorAboveLimit : public MismatchError {
 public:
  ErrorAboveLimit(const std::string& message, double measured) : MismatchError(message), error(measured) {}

  double error;
};

// `report.verification` comes with the verdict on the graph before it was quantised. This adds to it and to
// `report.quantisation`, and throws MismatchError if either check fails. The kernels are checked on `trial`.
void check_quantised(Source& source, const std::string& path, const TargetDef& target, const Laboratory& laboratory,
                     const std::optional<Sample>& trial, CompileReport& report);

// `cleave compare`, for a result that was held to `max_error`.
Verification compare_quantised(Source& source, Source& result, double max_error, const RunOptions& options);

}  // namespace cleave
