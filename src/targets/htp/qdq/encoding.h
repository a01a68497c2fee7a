// Affine integer encodings of floats, and the QuantizeLinear and DequantizeLinear nodes that apply them.
#pragma once

#include <cmath>

#include "ir/builder.h"

namespace cleave::htp {

// It always includes 0, which every encoding holds exactly.
struct Range {
  // A NaN makes it infinite.
  void include(double number);
  bool is_finite() const { return std::isfinite(high - low); }
  double magnitude() const { return std::max(-low, high); }

  double low = 0;
  double high = 0;
};

Range range_of(const Tensor& floats);

// An integer q stands for scale * (q - zero_point).
struct Encoding {
  Range range() const;
  auto operator<=>(const Encoding&) const = default;

  DType type = DType::kU16;
  float scale = 1;
  int32_t zero_point = 0;
};

// In uint16, which activations have.
Encoding unsigned_encoding(const Range& range);
// In int16 and symmetric, which the HTP needs of the second factor of a 16-bit product.
Encoding signed_encoding(const Range& range);

// For an operand of a Mul that `is_fused_wrongly`. It has the same steps, so converting changes only the last code.
Encoding unfused_encoding(Encoding encoding);

// DequantizeLinear(QuantizeLinear(x))
Value* add_rounding(Builder& builder, Value* x, const Encoding& encoding);
// The constant as integers, behind a DequantizeLinear.
Value* add_encoded(Builder& builder, const Tensor& floats, const Encoding& encoding);

// The nearest integers of this type. `scales` broadcasts to the shape of the floats.
Tensor rounded(const Tensor& floats, DType type, const Tensor& scales, int32_t zero_point = 0);
// For symmetric integers. `scales` has one element, or one for each index along `axis`.
Value* add_dequantised(Builder& builder, const Tensor& integers, const Tensor& scales, int64_t axis);

}  // namespace cleave::htp
