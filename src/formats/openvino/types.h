// Element types as the IR spells them.
#pragma once

#include "tensor/dtype.h"

namespace cleave::openvino_format {

bool has_element_type(DType dtype);
// "f32", for attributes. These two throw Error for a type that OpenVINO lacks.
std::string element_type_name(DType dtype);
// "FP32", for ports.
std::string precision_name(DType dtype);
// Either spelling. kUnknown for one that we lack.
DType dtype_named(std::string_view name);

}  // namespace cleave::openvino_format
