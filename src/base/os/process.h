// Runs work that may crash or hang in a child process, and this process's environment.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace cleave::os {

// Starts the program `command[0]`, from the PATH if it has no folder, and waits for it. Its output is discarded, and it
// is killed after `seconds`. Returns nothing if it succeeded. Otherwise returns the rest of a sentence: "crashed
// (Floating point exception)", "gave no answer in 60 s", "failed with exit code 7", or "failed: " and the message of
// `child_main`. Throws Error if the program cannot be started.
std::string run_child(const std::vector<std::string>& command, double seconds);

// The `main` of a program that run_child starts. It ends with its parent, and passes on the message of an exception.
[[noreturn]] void child_main(const std::function<void()>& work);

// Empty if it is not set.
std::string environment_variable(const char* name);
void set_environment_variable(const char* name, const std::string& value, bool replace);

}  // namespace cleave::os
