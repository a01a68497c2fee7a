#include "aten/complex.h"

#include <algorithm>
#include <array>

#include "aten/families.h"
#include "aten/numerics.h"

namespace cleave::aten {
namespace {

// These only move or add up elements, so they work on the real and the imaginary parts separately.
constexpr std::array kLinearOperators{"_unsafe_view", "alias",        "cat",           "chunk",
                                      "clone",        "contiguous",   "cumsum",        "detach",
                                      "expand",       "fft_fftshift", "fft_ifftshift", "flatten",
                                      "flip",         "gather",       "index",         "index_select",
                                      "mean",         "narrow",       "neg",           "permute",
                                      "repeat",       "reshape",      "resolve_conj",  "roll",
                                      "select",       "slice",        "split",         "split_with_sizes",
                                      "squeeze",      "stack",        "sum",           "t",
                                      "transpose",    "unbind",       "unflatten",     "unsqueeze",
                                      "view"};

std::vector<Argument> with_part(std::vector<Argument> arguments, int part) {
  for (Argument& argument : arguments) {
    if (!argument.is_complex) continue;
    for (Expr& item : argument.items) item = take(item, -1, part);
  }
  return arguments;
}

Complex product_by(Expr (*times)(Expr, Expr), const Complex& a, const Complex& b) {
  if (!b.imaginary) return a.map([&](Expr part) { return times(part, b.real); });
  if (!a.imaginary) return b.map([&](Expr part) { return times(a.real, part); });
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

Complex multiply(const Complex& a, const Complex& b) {
  return product_by([](Expr x, Expr y) { return x * y; }, a, b);
}

Expr add_multiple(const Call& c, Expr factor) {
  const Complex a = Complex::of(c);
  const Complex b = Complex::of(c, "other").map([&](Expr part) { return part * factor; });
  const Expr lone = a.imaginary ? a.imaginary : b.imaginary;
  return Complex{a.real + b.real, a.imaginary && b.imaginary ? a.imaginary + b.imaginary : lone}.pairs();
}

Expr divide_complex(const Call& c) {
  const Complex b = Complex::of(c, "other");
  if (!b.imaginary) return Complex::of(c).map([&](Expr part) { return part / b.real; }).pairs();
  const Expr length = hypot(b.real, b.imaginary);
  const Complex turned = multiply(Complex::of(c), {b.real / length, -b.imaginary / length});
  return turned.map([&](Expr part) { return part / length; }).pairs();
}

Expr polar(Expr length, Expr angle) {
  return Complex{length * emit(op::Cos, {angle}), length * emit(op::Sin, {angle})}.pairs();
}

Expr convert_complex(const Call& c) {
  const DType type = c.dtype_or(DType::kUnknown);
  if (type == DType::kUnknown) return c.self();
  if (type == DType::kBool) fail("complex numbers cannot be converted to booleans");
  const Complex x = Complex::of(c);
  if (!is_complex(type)) return x.real.to(type);
  return x.map([&](Expr part) { return part.to(type_of_parts(type)); }).pairs();
}

}  // namespace

Complex Complex::of(const Call& c, std::string_view name) {
  return c.argument(name).is_complex ? of_pairs(c[name]) : Complex{floating(c[name])};
}

Exprs lower_complex(const std::string& op, const std::string& overload, const std::vector<Argument>& arguments,
                    size_t result_count) {
  const auto lower = [&](Call call) {
    if (call.is_in_place()) fail("it writes into a complex tensor");
    call.result_count = result_count;
    return call.lower();
  };
  if (const auto call = Call::bind("complex::" + op, overload, arguments)) return lower(*call);
  const auto call = Call::bind(op, overload, arguments);
  if (call && call->has_trait(kTakesComplex)) return lower(*call);
  if (!call || std::ranges::count(kLinearOperators, op) == 0) fail("it is not supported for complex numbers");

  Exprs results = lower(Call::bind(op, overload, with_part(arguments, 0)).value());
  const Exprs imaginary = lower(Call::bind(op, overload, with_part(arguments, 1)).value());
  for (size_t i = 0; i < results.size(); ++i) results[i] = Complex{results[i], imaginary[i]}.pairs();
  return results;
}

Lowerings complex_lowerings() {
  return {
      {"view_as_real view_as_complex(self)", [](const Call& c) { return c.self(); }, kTakesComplex},
      {"complex(real, imag)", [](const Call& c) { return Complex{c["real"], c["imag"]}.pairs(); }, kTakesComplex},
      {"polar(abs, angle)", [](const Call& c) { return polar(c["abs"], c["angle"]); }, kTakesComplex},
      {"complex::real(self)", [](const Call& c) { return Complex::of(c).real; }},
      {"complex::imag(self)", [](const Call& c) { return Complex::of(c).imaginary; }},
      {"complex::abs(self)", [](const Call& c) { return hypot(Complex::of(c).real, Complex::of(c).imaginary); }},
      {"complex::angle(self)", [](const Call& c) { return atan2(Complex::of(c).imaginary, Complex::of(c).real); }},
      {"complex::conj complex::_conj complex::conj_physical(self)",
       [](const Call& c) { return Complex{Complex::of(c).real, -Complex::of(c).imaginary}.pairs(); }},
      {"complex::exp(self)", [](const Call& c) { return polar(exp(Complex::of(c).real), Complex::of(c).imaginary); }},
      {"complex::add(self, other, alpha=1)", [](const Call& c) { return add_multiple(c, c.real("alpha")); }},
      {"complex::sub(self, other, alpha=1)", [](const Call& c) { return add_multiple(c, -c.real("alpha")); }},
      {"complex::mul(self, other)",
       [](const Call& c) { return multiply(Complex::of(c), Complex::of(c, "other")).pairs(); }},
      {"complex::div(self, other)", divide_complex},
      {"complex::matmul complex::mm complex::bmm(self, other|mat2)",
       [](const Call& c) { return product_by(matmul, Complex::of(c), Complex::of(c, "other")).pairs(); }},
      {"complex::to complex::_to_copy(self, dtype?, copy?)", convert_complex},
      {"complex::sym_size.int(self, dim)", [](const Call& c) { return Complex::of(c).real.size(c.integer("dim")); }},
  };
}

}  // namespace cleave::aten
