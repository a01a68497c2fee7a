// Bitcast and the shifts. ONNX cannot reinterpret memory before opset 26, so a number's bits are computed.
#include <cmath>
#include <numbers>

#include "aten/numerics.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

using aten::Expr;

struct FloatFormat {
  explicit FloatFormat(DType type)
      : width(bit_width(type)),
        fraction_bits(-std::ilogb(epsilon_of(type))),
        top_exponent((int64_t{1} << (width - 1 - fraction_bits)) - 1),
        bias(top_exponent / 2),
        hidden_bit(int64_t{1} << fraction_bits) {}

  int width;
  int fraction_bits;
  // That of infinity and NaN.
  int64_t top_exponent;
  int64_t bias;
  int64_t hidden_bit;
};

Expr power_of_two(Expr exponent) { return power(Expr(2).to(DType::kF64), exponent.to(DType::kF64)); }

// As int64. Every NaN gives the bits of the usual one.
Expr bits_of_float(Expr x) {
  const FloatFormat format(x.dtype());
  const Expr magnitude = abs(x.to(DType::kF64));
  const Expr is_special = is_nan(magnitude) | is_inf(magnitude);
  const Expr finite = where(is_special, 1, magnitude);
  const Expr nearest = aten::emit(op::Round, {log(finite) / std::numbers::ln2});
  // Subnormal numbers share the lowest exponent, and lack the hidden bit.
  const Expr exponent = maximum(nearest - (finite < power_of_two(nearest)).to(DType::kF64), 1 - format.bias);
  const Expr significand = (finite / power_of_two(exponent) * format.hidden_bit).to(DType::kI64);
  const Expr ordinary = (exponent.to(DType::kI64) + (format.bias - 1)) * format.hidden_bit + significand;
  const Expr special =
      is_nan(magnitude).to(DType::kI64) * (format.hidden_bit / 2) + format.top_exponent * format.hidden_bit;
  const auto sign_bit = static_cast<int64_t>(uint64_t{1} << (format.width - 1));
  return where(is_special, special, ordinary) + has_sign_bit(x.to(DType::kF64)).to(DType::kI64) * sign_bit;
}

Expr float_of_bits(Expr bits, DType type) {
  const FloatFormat format(type);
  const Expr unsigned_bits = bits & (INT64_MAX >> (64 - format.width));
  const Expr exponent = floor_divide(unsigned_bits, format.hidden_bit);
  const Expr fraction = (unsigned_bits & (format.hidden_bit - 1)).to(DType::kF64) / format.hidden_bit;
  const Expr ordinary = (fraction + (exponent > 0).to(DType::kF64)) * power_of_two(maximum(exponent, 1) - format.bias);
  const Expr special = where(fraction > 0, std::nan(""), Expr(HUGE_VAL).to(DType::kF64));
  const Expr sign = where(equal(bits, unsigned_bits), 1, Expr(-1).to(DType::kF64));
  return (sign * where(equal(exponent, format.top_exponent), special, ordinary)).to(type);
}

Expr shifted(Expr bits, Expr distance, const char* direction) {
  return aten::emit("BitShift", {bits.to(DType::kU64), distance.to(DType::kU64)}, {{attr::kDirection, direction}})
      .to(DType::kI64);
}

Expr low_bits(Expr bits, int width) { return width == 64 ? bits : bits & ((int64_t{1} << width) - 1); }

// A wide element becomes a last axis of narrow ones, the lowest bits first.
Operands bitcast(NodeContext& c) {
  const Expr x = c.input(0);
  const DType type = c.node.dtype("type");
  if (!is_numeric(x.dtype()) || !is_numeric(type)) fail("it casts between types that are not supported");
  const int from = bit_width(x.dtype());
  const int to = bit_width(type);
  if (x.dtype() == type) return {x.value()};
  if (from == to && !is_float(x.dtype()) && !is_float(type)) return {x.to(type).value()};
  if (from < to && x.fixed_size(-1) != to / from)
    fail("the last axis of {} does not make one {}", x.value()->type(), type);
  if (const Tensor* fixed = x.value()->constant()) {
    Ints shape = fixed->shape();
    if (from > to) shape.push_back(from / to);
    if (from < to) shape.pop_back();
    return {c.constant({type, shape, fixed->bytes()})};
  }

  Expr bits = is_float(x.dtype()) ? bits_of_float(x) : low_bits(x.to(DType::kI64), from);
  if (from > to) bits = low_bits(shifted(unsqueeze(bits, -1), aten::arange(from / to) * to, "RIGHT"), to);
  if (from < to) bits = integer_sum(shifted(bits, aten::arange(to / from) * from, "LEFT"), {x.rank() - 1}, false);
  return {(is_float(type) ? float_of_bits(bits, type) : bits.to(type)).value()};
}

// TensorFlow clamps the distance to the type's width. A negative number shifts right as the complement of its own.
Operands shift(NodeContext& c) {
  const DType type = c.input(0)->dtype();
  const Expr x = Expr(c.input(0)).to(DType::kI64);
  const Expr distance = aten::clamp(c.input(1), 0, bit_width(type) - 1);
  if (c.node.op == "LeftShift") return {shifted(x, distance, "LEFT").to(type).value()};
  if (!is_signed_integer(type)) return {shifted(x, distance, "RIGHT").to(type).value()};
  const Expr signs = -(x < 0).to(DType::kI64);
  return {(shifted(x ^ signs, distance, "RIGHT") ^ signs).to(type).value()};
}

}  // namespace

void add_bit_converters(Converters& table) { table.add({{"Bitcast", bitcast}, {"LeftShift RightShift", shift}}); }

}  // namespace cleave::tensorflow_format
