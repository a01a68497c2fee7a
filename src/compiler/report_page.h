// `--report`: what a compile did, as a web page.
#pragma once

#include "cleave/compile.h"
#include "compiler/html.h"

namespace cleave {

html::Page report_page(const std::string& model, const CompileReport& report);

// The verdict, and each output's error.
void add_verification(html::Page& page, const Verification& verification);

}  // namespace cleave
