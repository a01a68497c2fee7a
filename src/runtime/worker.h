// Runs the HTP's provider in a program of its own, cleave-worker, since it crashes or hangs on some graphs.
#pragma once

#include <span>
#include <string>

#include "cleave/error.h"
#include "runtime/session.h"

namespace cleave {

// Both throw EnvironmentError if the worker cannot be started. If the provider fails, or takes longer than `seconds`,
// they throw Error with the rest of a sentence, such as "crashed (Floating point exception)".
// The model is compiled once for all the samples, and gives one result for each.
std::vector<Feed> run_in_worker(const std::string& model_path, const HtpSettings& htp, const std::vector<Feed>& samples,
                                double seconds);
// Only opens the model, which writes `htp.context_path`.
void compile_in_worker(const std::string& model_path, const HtpSettings& htp, double seconds);

// All that the worker does. `arguments` starts with the program's name.
[[noreturn]] CLEAVE_API void worker_main(std::span<char*> arguments);

}  // namespace cleave
