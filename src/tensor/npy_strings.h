// Strings as NumPy stores them: a last axis of bytes (u8) or code points (u32), padded with zeros.
#pragma once

#include "tensor/tensor.h"

namespace cleave {

// Code points become UTF-8. Throws Error for a number that is none.
Tensor strings_from_characters(const Tensor& characters);

// As code points, or as bytes if some string is not UTF-8.
Tensor characters_from_strings(const Tensor& strings);

}  // namespace cleave
