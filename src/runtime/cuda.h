// What ONNX Runtime's CUDA provider needs of a session, beyond the name of its device.
#pragma once

namespace cleave {

// An entry of SessionOptions::config. With "0", float32 products are exact. Otherwise the provider rounds their
// operands to TF32's 10 bits on the GPUs that can, which costs about 3e-4 in each.
inline constexpr const char* kUseTf32 = "ai.cleave.cuda.use_tf32";

// Opens the CUDA and cuDNN libraries that pip has installed beside ONNX Runtime, since its provider has no run path to
// them. Those that are not there are left to the system's loader.
void open_cuda_libraries();

}  // namespace cleave
