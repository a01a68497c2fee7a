#include "aten/call.h"

#include <algorithm>
#include <array>

#include "ops/queries.h"

namespace cleave::aten {
namespace {

Ints fixed_integers(const Exprs& numbers, std::string_view name) {
  Ints integers;
  for (const Expr number : numbers) {
    if (!number.known_integer()) fail("its argument \"{}\" must be fixed integers", name);
    integers.push_back(*number.known_integer());
  }
  return integers;
}

}  // namespace

Exprs Call::lower() const {
  const bool is_scalar = has_trait(kAlongAxis) && self().rank() == 0;
  if (!is_scalar) return lowering_->one != nullptr ? Exprs{lowering_->one(*this)} : lowering_->several(*this);
  Exprs results = with_self(unsqueeze(self(), 0)).lower();
  for (Expr& result : results) result = reshape(result, {});
  return results;
}

bool Call::asks_for_copy() const { return std::ranges::count(arguments_, "copy", &Argument::name) > 0 && flag("copy"); }

Call Call::with_self(Expr self) const {
  Call copy = *this;
  copy.arguments_[&argument("self") - arguments_.data()].items = {self};
  return copy;
}

const Argument& Call::argument(std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &Argument::name);
  if (found == arguments_.end()) bug("{} has no parameter \"{}\"", lowering_->signature, name);
  return *found;
}

Expr Call::operator[](std::string_view name) const {
  const Argument& given = argument(name);
  if (given.items.size() != 1) fail("its argument \"{}\" must be one tensor or number", name);
  return given.items.front();
}

bool Call::has(std::string_view name) const {
  const Argument& given = argument(name);
  return given.kind != Argument::Kind::kOne || given.items.front();
}

int64_t Call::integer(std::string_view name) const { return fixed_integers({(*this)[name]}, name).front(); }

double Call::real(std::string_view name) const {
  const auto number = (*this)[name].known();
  if (!number) fail("its argument \"{}\" must be a fixed number", name);
  return *number;
}

DType Call::dtype_or(DType fallback, std::string_view name) const {
  if (!has(name)) return fallback;
  if (const auto type = dtype_from_name(text(name))) return *type;
  // ATen nodes in ONNX files give c10's numbers.
  constexpr std::array kScalarTypes{DType::kU8,  DType::kI8,  DType::kI16,     DType::kI32, DType::kI64,  DType::kF16,
                                    DType::kF32, DType::kF64, DType::kUnknown, DType::kC64, DType::kC128, DType::kBool};
  const int64_t number = integer(name);
  if (number < 0 || number >= std::ssize(kScalarTypes)) fail("the element type {} is not supported", number);
  return kScalarTypes[number];
}

Exprs Call::tensors(std::string_view name) const {
  if (argument(name).items.empty()) fail("its argument \"{}\" has no tensors", name);
  return argument(name).items;
}

Exprs Call::numbers(std::string_view name) const {
  const Argument& given = argument(name);
  if (given.kind == Argument::Kind::kText) fail("its argument \"{}\" must be numbers", name);
  if (given.kind == Argument::Kind::kList) return given.items;
  const Expr one = given.items.front();
  if (!one) return {};
  if (one.rank() == 0) return {Expr::item(one)};

  // An ONNX file holds a list as a tensor.
  if (one.rank() != 1 || one.fixed_size(0) > Type::kMostContents) fail("its argument \"{}\" is not a list", name);
  Exprs items;
  for (int64_t i = 0; i < one.fixed_size(0); ++i) {
    const Tensor* fixed = one.value()->constant();
    items.push_back(fixed != nullptr && is_float(one.dtype()) ? fixed->to_doubles()[i] : Expr::item(take(one, 0, i)));
  }
  return items;
}

Exprs Call::numbers(std::string_view name, size_t count) const {
  const Exprs items = numbers(name);
  if (items.size() != 1 && items.size() != count) fail("its argument \"{}\" must have {} numbers", name, count);
  return items.size() == count ? items : Exprs(count, items.front());
}

Ints Call::ints(std::string_view name) const { return fixed_integers(numbers(name), name); }
Ints Call::ints(std::string_view name, size_t count) const { return fixed_integers(numbers(name, count), name); }

Ints Call::axes(std::string_view name) const {
  const Ints given = ints(name);
  return given.empty() ? iota(0, self().rank()) : normalise_axes(given, self().rank());
}

}  // namespace cleave::aten
