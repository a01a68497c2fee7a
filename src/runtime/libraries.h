// Finds the parts of an installation that are opened or started at run time.
#pragma once

#include <string>

#include "base/os/library.h"

namespace cleave {

// The absolute path of libcleave_ops.so, which lies beside our own library. Throws Error if it is not there.
std::string kernel_library_path();

// The instruction set that the kernel library chooses on this machine.
std::string kernel_instruction_set();
// Whether it pairs float products here.
bool kernels_pair_products();

// $CLEAVE_ORT_LIB, else the one that the build linked beside our own library, else a name for the system to look up.
std::string onnxruntime_library_path();
// Throws Error with advice if it cannot be opened.
os::SharedLibrary open_onnxruntime_library();

// $CLEAVE_OPENVINO_LIB, else that of the Python package beside ONNX Runtime's, else a name for the system to look up.
std::string openvino_library_path();

// $CLEAVE_GENAI_LIB, else that of the Python package onnxruntime-genai beside ONNX Runtime's.
std::string genai_library_path();

// The program cleave-worker, which lies in libexec/ beside our own lib/.
std::string worker_path();
// The Python that runs the script that fetches models: CLEAVE_PYTHON, which the Python package sets, or python3.
std::string python_path();
std::string fetch_script_path();

}  // namespace cleave
