// Runs work that may crash or hang, such as a vendor's compiler, in a process of its own.
#pragma once

#include <functional>
#include <string>

namespace cleave {

// Returns what went wrong, as the rest of a sentence: "crashed (Floating point exception)", "gave no answer in 60 s",
// "failed with exit code 7", or "failed: ..." for an exception. Empty if `work` returned.
// Its only effects are on files; its output is discarded.
std::string run_in_child(const std::function<void()>& work, double seconds);

}  // namespace cleave
