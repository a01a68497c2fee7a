// PNG and JPEG files.
#pragma once

#include "tensor/tensor.h"

namespace cleave {

bool is_image(std::string_view contents);

// u8[height, width, channels], for 1 (grey), 3 (RGB) or 4 (RGBA) channels. A photo is turned upright as its Exif data
// says. Throws Error for a damaged file.
Tensor decode_image(const Bytes& file, int64_t channels);

}  // namespace cleave
