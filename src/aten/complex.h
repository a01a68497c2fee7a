// Complex tensors. Runtimes have none, so each is held as a real tensor with a last axis of 2.
#pragma once

#include "aten/call.h"

namespace cleave::aten {

struct Complex {
  Expr real;
  // None for a real tensor.
  Expr imaginary;

  static Complex of_pairs(Expr pairs) { return {take(pairs, -1, 0), take(pairs, -1, 1)}; }
  // The argument may be real.
  static Complex of(const Call& c, std::string_view name = "self");

  Expr imaginary_or_zeros() const { return imaginary ? imaginary : full_like(real, 0); }
  Expr pairs() const { return stack(broadcast_together({real, imaginary_or_zeros()}), -1); }
  // Applies a linear function to both parts.
  Complex map(const std::function<Expr(Expr)>& function) const {
    return {function(real), imaginary ? function(imaginary) : Expr()};
  }
};

inline bool is_complex(DType type) { return type == DType::kC64 || type == DType::kC128; }
inline DType type_of_parts(DType type) { return type == DType::kC128 ? DType::kF64 : DType::kF32; }

// Lowers an ATen operator with complex arguments or results. Throws Error if it is supported only for real ones.
Exprs lower_complex(const std::string& op, const std::string& overload, const std::vector<Argument>& arguments,
                    size_t result_count);

}  // namespace cleave::aten
