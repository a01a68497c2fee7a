// ONNX Runtime's C API. Only library.cc and the files named runtime_* know it.
#pragma once

#include <onnxruntime_c_api.h>

#include "oplib/operator.h"

namespace cleave::oplib {

// The oldest version of the API that has all that is used here.
inline constexpr uint32_t kApiVersion = 18;

// It comes before all else here. Returns false if the runtime is too old.
bool adopt_api(const OrtApiBase& base);
const OrtApi& api();

// Both release the status. The second throws its message.
bool succeeded(OrtStatus* status);
void check(OrtStatus* status);

// Sets all of `tensor` but its name, and returns the data.
void* open_tensor(const OrtValue* value, AnyInput& tensor);

}  // namespace cleave::oplib
