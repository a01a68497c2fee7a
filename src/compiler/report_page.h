// `--report`: what a compile did, as a web page.
#pragma once

#include <memory>

#include "base/output.h"
#include "cleave/compile.h"
#include "compiler/html.h"

namespace cleave {

// Null for an empty path. Throws UsageError if the page would replace the source or the result.
std::unique_ptr<StagedOutput> stage_page(const std::string& path, std::vector<std::string> source_files,
                                         const std::string& result);

html::Page report_page(const std::string& model, const CompileReport& report);

// Each layer's precision, and the mixes that were measured.
void add_quantisation(html::Page& page, const Quantisation& quantisation);

// The verdict, and each output's error.
void add_verification(html::Page& page, const Verification& verification);

}  // namespace cleave
