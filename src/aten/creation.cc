// New tensors, copies and conversions.
#include <cmath>

#include "aten/families.h"

namespace cleave::aten {
namespace {

Expr filled(const Call& c, Expr fill) { return full(c.numbers("size"), fill, c.dtype_or(result_type({fill}))); }
Expr filled_as_self(const Call& c, const Exprs& sizes, Expr fill) {
  return full(sizes, fill, c.dtype_or(c.self().dtype()));
}

Expr range(const Call& c) {
  const Expr start = c["start"];
  const Expr step = c["step"];
  const DType natural = result_type({start, c["end"], step});
  if (step.is(0)) fail("its step is 0");
  if (!is_float(natural)) {
    const Exprs bounds{start.to(DType::kI64), c["end"].to(DType::kI64), step.to(DType::kI64)};
    return emit(op::Range, bounds).to(c.dtype_or(DType::kI64));
  }
  // Range on floats adds the step again and again, and drifts.
  const Expr count = to_integer(ceil((c["end"] - start) / step));
  return (arange(count).to(DType::kF64) * step + start).to(c.dtype_or(natural));
}

Expr evenly_spaced(const Call& c) {
  const auto bound = [&](std::string_view name) { return floating(Expr::item(c[name])); };
  const Expr last = c["steps"] - 1;
  const Expr step = (bound("end") - bound("start")) / maximum(last, 1);
  const Expr index = arange(c["steps"]).to(DType::kF64);
  // Each half counts from its own end, so that both ends are exact.
  return where(index * 2 <= last, index * step + bound("start"), bound("end") - (last - index) * step);
}

Expr linspace(const Call& c) {
  if (!is_float(c.dtype_or(DType::kF32))) fail("only floats can be evenly spaced");
  return evenly_spaced(c).to(c.dtype_or(DType::kF32));
}

Expr eye(const Call& c) {
  const Expr columns = arange(c.has("m") ? c["m"] : c["n"]);
  return equal(unsqueeze(arange(c["n"]), 1), columns).to(c.dtype_or(DType::kF32));
}

Expr noise(std::string_view op, const Exprs& sizes, DType type) {
  return emit(op, {full(sizes, 0, DType::kF32)}).to(type);
}

Expr uniform(const Call& c) { return noise("RandomUniformLike", c.numbers("size"), c.dtype_or(DType::kF32)); }
Expr normal(const Call& c) { return noise("RandomNormalLike", c.numbers("size"), c.dtype_or(DType::kF32)); }

Expr random_integers(const Call& c) {
  const Expr share = noise("RandomUniformLike", c.numbers("size"), DType::kF64);
  return (floor(share * (c["high"] - c["low"])) + c["low"]).to(c.dtype_or(DType::kI64));
}

Expr random_permutation(const Call& c) {
  const Expr keys = noise("RandomUniformLike", {c["n"]}, DType::kF32);
  return emit_all(op::TopK, {keys, pack({c["n"]})}, {}, 2)[1].to(c.dtype_or(DType::kI64));
}

Expr convert(const Call& c) { return c.self().to(c.dtype_or(c.self().dtype())); }
Expr convert_like(const Call& c) { return c.self().to(c["other"].dtype()); }

Expr one_hot(const Call& c) {
  const Expr largest = c["num_classes"].is(-1) ? reduce(op::ReduceMax, flatten(c.self()), {0}) : Expr();
  const Expr classes = largest ? Expr::item(largest) + 1 : c["num_classes"];
  return equal(unsqueeze(c.self(), -1), arange(classes)).to(DType::kI64);
}

// What lies beyond the old elements is undefined in PyTorch.
Expr resize(const Call& c) {
  const Expr count = product_of(c.numbers("size"));
  return reshape(pad(flatten(c.self()), {0}, {count - c.self().count()}), c.numbers("size"));
}

}  // namespace

Lowerings creation_lowerings() {
  constexpr uint8_t kMayBeSelf = kViewIfPossible | kKeepsOrder;
  return {
      {"zeros empty(size, dtype?)", [](const Call& c) { return filled(c, 0.0); }},
      {"empty_strided empty_permuted(size, stride|physical_layout, dtype?)",
       [](const Call& c) { return filled(c, 0.0); }},
      {"ones(size, dtype?)", [](const Call& c) { return filled(c, 1.0); }},
      {"full(size, fill_value, dtype?)", [](const Call& c) { return filled(c, c["fill_value"]); }},
      {"zeros_like empty_like(self, dtype?)", [](const Call& c) { return filled_as_self(c, c.self().sizes(), 0); }},
      {"ones_like(self, dtype?)", [](const Call& c) { return filled_as_self(c, c.self().sizes(), 1); }},
      {"full_like(self, fill_value, dtype?)",
       [](const Call& c) { return filled_as_self(c, c.self().sizes(), c["fill_value"]); }},
      {"new_zeros new_empty(self, size, dtype?)",
       [](const Call& c) { return filled_as_self(c, c.numbers("size"), 0); }},
      {"new_empty_strided(self, size, stride, dtype?)",
       [](const Call& c) { return filled_as_self(c, c.numbers("size"), 0); }},
      {"new_ones(self, size, dtype?)", [](const Call& c) { return filled_as_self(c, c.numbers("size"), 1); }},
      {"new_full(self, size, fill_value, dtype?)",
       [](const Call& c) { return filled_as_self(c, c.numbers("size"), c["fill_value"]); }},
      {"scalar_tensor(s, dtype?)", [](const Call& c) { return c["s"].to(c.dtype_or(DType::kF32)); }},
      {"arange(start=0, end, step=1, dtype?)", range},
      {"linspace(start, end, steps, dtype?)", linspace},
      {"logspace(start, end, steps, base=10.0, dtype?)",
       [](const Call& c) { return power(c["base"], evenly_spaced(c)).to(c.dtype_or(DType::kF32)); }},
      {"eye(n, m?, dtype?)", eye},
      {"one_hot(self, num_classes=-1)", one_hot},

      {"rand(size, dtype?)", uniform},
      {"randn(size, dtype?)", normal},
      {"rand_like(self, dtype?)",
       [](const Call& c) { return noise("RandomUniformLike", c.self().sizes(), c.dtype_or(c.self().dtype())); }},
      {"randn_like(self, dtype?)",
       [](const Call& c) { return noise("RandomNormalLike", c.self().sizes(), c.dtype_or(c.self().dtype())); }},
      {"randint(low=0, high, size, dtype?)", random_integers},
      {"randperm(n, dtype?)", random_permutation},

      {"fill(self, value)", [](const Call& c) { return full_like(c.self(), c["value"]); }},
      {"zero(self)", [](const Call& c) { return full_like(c.self(), 0); }},
      {"copy(self, src)", [](const Call& c) { return expand_like(c["src"].to(c.self().dtype()), c.self()); }},
      {"clone lift_fresh_copy(self)", [](const Call& c) { return c.self(); }},
      {"resize(self, size)", resize},
      {"_to_copy(self, dtype?)", convert},
      {"to(self, dtype?, copy=False)", convert, kMayBeSelf},
      {"to.other type_as(self, other, copy=False)", convert_like, kMayBeSelf},
      {"contiguous(self)", [](const Call& c) { return c.self(); }, kMayBeSelf},
  };
}

}  // namespace cleave::aten
