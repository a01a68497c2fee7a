// Sizes and other Python numbers that are computed while the model runs, and the checks on them.
#include "aten/families.h"

namespace cleave::aten {
namespace {

Expr sum_of_numbers(const Call& c) {
  Expr total = 0;
  for (const Expr term : c.tensors("terms")) total = total + term;
  return total;
}

Expr is_in_range(const Call& c, Expr lowest) {
  const Expr is_high_enough = lowest ? c["size"] >= lowest : true;
  return c.has("max") ? is_high_enough & (c["size"] <= c["max"]) : is_high_enough;
}

}  // namespace

Lowerings numbers_lowerings() {
  return {
      {"sym_size.int size.int(self, dim)", [](const Call& c) { return c.self().size(c.axis()); }},
      {"sym_numel numel(self)", [](const Call& c) { return c.self().count(); }},
      {"item _local_scalar_dense(self)", [](const Call& c) { return Expr::item(c.self()); }},
      {"is_nonzero(self)", [](const Call& c) { return Expr::item(c.self().to(DType::kBool)); }},
      {"_shape_as_tensor(self)", [](const Call& c) { return pack(c.self().sizes()); }},

      {"python::add(a, b)", [](const Call& c) { return c["a"] + c["b"]; }},
      {"python::sub(a, b)", [](const Call& c) { return c["a"] - c["b"]; }},
      {"python::mul(a, b)", [](const Call& c) { return c["a"] * c["b"]; }},
      {"python::truediv(a, b)", [](const Call& c) { return c["a"] / c["b"]; }},
      {"python::floordiv(a, b)", [](const Call& c) { return floor_divide(c["a"], c["b"]); }},
      {"python::mod(a, b)", [](const Call& c) { return remainder(c["a"], c["b"]); }},
      {"python::pow(a, b)", [](const Call& c) { return power(c["a"], c["b"]); }},
      {"python::lshift(a, b)", [](const Call& c) { return c["a"] * power(2, c["b"]); }},
      {"python::rshift(a, b)", [](const Call& c) { return floor_divide(c["a"], power(2, c["b"])); }},
      {"python::neg(a)", [](const Call& c) { return -c["a"]; }},
      {"python::pos(a)", [](const Call& c) { return c["a"]; }},
      {"python::abs(a)", [](const Call& c) { return abs(c["a"]); }},
      {"python::sym_max(a, b)", [](const Call& c) { return maximum(c["a"], c["b"]); }},
      {"python::sym_min(a, b)", [](const Call& c) { return minimum(c["a"], c["b"]); }},
      {"python::sym_sum(*terms)", sum_of_numbers},
      {"python::sym_float(a)", [](const Call& c) { return floating(c["a"]); }},
      {"python::sym_int python::trunc(a)", [](const Call& c) { return to_integer(c["a"]); }},
      {"python::floor(a)", [](const Call& c) { return to_integer(floor(c["a"])); }},
      {"python::ceil(a)", [](const Call& c) { return to_integer(ceil(c["a"])); }},
      {"python::round(a)", [](const Call& c) { return to_integer(emit(op::Round, {floating(c["a"]).value()})); }},
      {"python::sym_sqrt python::_sym_sqrt python::sqrt(a)", [](const Call& c) { return sqrt(c["a"]); }},
      {"python::eq(a, b)", [](const Call& c) { return equal(c["a"], c["b"]); }},
      {"python::ne(a, b)", [](const Call& c) { return ~equal(c["a"], c["b"]); }},
      {"python::lt(a, b)", [](const Call& c) { return c["a"] < c["b"]; }},
      {"python::le(a, b)", [](const Call& c) { return c["a"] <= c["b"]; }},
      {"python::gt(a, b)", [](const Call& c) { return c["a"] > c["b"]; }},
      {"python::ge(a, b)", [](const Call& c) { return c["a"] >= c["b"]; }},
      {"python::and_(a, b)", [](const Call& c) { return c["a"] & c["b"]; }},
      {"python::or_(a, b)", [](const Call& c) { return c["a"] | c["b"]; }},
      {"python::sym_not python::not_(a)", [](const Call& c) { return equal(c["a"], false); }},
      {"python::sym_ite(condition, a, b)", [](const Call& c) { return where(c["condition"], c["a"], c["b"]); }},

      {"_assert_scalar _assert_async(self, assert_msg?)", [](const Call& c) { return c.self().to(DType::kBool); },
       kAsserts},
      {"sym_constrain_range(size, min?, max?)", [](const Call& c) { return is_in_range(c, c["min"]); }, kAsserts},
      {"sym_constrain_range_for_size(size, min?, max?)",
       [](const Call& c) { return is_in_range(c, c.has("min") ? c["min"] : 0); }, kAsserts},
      // Types are fixed when translating, and each is held against the archive's record then.
      {"_assert_tensor_metadata(a, size?, stride?, dtype?)", [](const Call& /*c*/) { return Expr(); }, kTakesComplex},
  };
}

}  // namespace cleave::aten
