// Finds the shared libraries that are opened at run time.
#pragma once

#include <string>

namespace cleave {

// The absolute path of libcleave_ops.so, which lies beside our own library. Throws Error if it is not there.
std::string kernel_library_path();

// The instruction set that the kernel library chooses on this machine.
std::string kernel_instruction_set();

// $CLEAVE_ORT_LIB, else the one that the build linked beside our own library, else a name for the system to look up.
std::string onnxruntime_library_path();

}  // namespace cleave
