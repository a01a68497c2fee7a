// Makes and runs small models in tests.
#pragma once

#include <string>

#include "ops/executor.h"
#include "text/text.h"

namespace cleave::testing {

inline constexpr int kTestOpset = 21;

// With every `from` replaced. It is an error if there is none.
std::string replaced(std::string text, std::string_view from, std::string_view to);

ParsedModel parse(std::string_view text, int opset = kTestOpset);
// Decomposes what the opset lacks, and returns the ONNX file's bytes.
std::string to_onnx(Model& model);
Executor& shared_executor();

// Runs two ONNX models, unoptimised, on signed inputs for `interface` at several sizes and scales. Returns the first
// disagreement, or nothing. It is one if the source runs at no size, or gives nothing finite.
std::string first_disagreement(const Graph& interface, const std::string& source, const std::string& result);

}  // namespace cleave::testing
