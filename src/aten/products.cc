// Matrix products, contractions and distances.
#include <algorithm>

#include "aten/families.h"

namespace cleave::aten {
namespace {

// With a beta of 0, PyTorch never reads `self`, which is often uninitialised.
Expr plus_self(const Call& c, Expr product) {
  const auto factor = [&](std::string_view name) { return is_float(product.dtype()) ? c[name] : to_integer(c[name]); };
  const Expr scaled = (product * factor("alpha")).to(product.dtype());
  return factor("beta").is(0) ? scaled : scaled + (c.self() * factor("beta")).to(product.dtype());
}

Expr outer(Expr a, Expr b) { return unsqueeze(a, 1) * b; }

Ints other_axes(Expr x, const Ints& axes) {
  Ints others = iota(0, x.rank());
  std::erase_if(others, [&](int64_t axis) { return contains(axes, axis); });
  return others;
}

Expr as_matrix(Expr x, Ints row_axes, const Ints& column_axes) {
  const Exprs sizes{product_of(pick(x.sizes(), row_axes)), product_of(pick(x.sizes(), column_axes))};
  row_axes.insert(row_axes.end(), column_axes.begin(), column_axes.end());
  return reshape(permute(x, row_axes), sizes);
}

Expr tensordot(Expr a, Expr b, Ints a_axes, Ints b_axes) {
  if (a_axes.size() != b_axes.size()) fail("it pairs {} axes with {}", a_axes.size(), b_axes.size());
  for (size_t i = 0; i < a_axes.size(); ++i) {
    const int64_t left = a_axes[i] = normalise_axis(a_axes[i], a.rank());
    const int64_t right = b_axes[i] = normalise_axis(b_axes[i], b.rank());
    // A size of 1 broadcasts against its partner.
    if (a.dim(left) == 1 && b.dim(right) != 1) b = sum(b, {right}, true);
    if (b.dim(right) == 1 && a.dim(left) != 1) a = sum(a, {left}, true);
  }
  const Ints a_free = other_axes(a, a_axes);
  const Ints b_free = other_axes(b, b_axes);
  const Expr product = matmul(as_matrix(a, a_free, a_axes), as_matrix(b, b_axes, b_free));
  return reshape(product, pick(a.sizes(), a_free) + pick(b.sizes(), b_free));
}

Expr inner(const Call& c) {
  if (c.self().rank() == 0 || c["other"].rank() == 0) return c.self() * c["other"];
  return tensordot(c.self(), c["other"], {-1}, {-1});
}

Expr einsum(const Call& c) {
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  return emit(op::Einsum, promoted(c.tensors("tensors")), {{attr::kEquation, equation}});
}

Expr bilinear(const Call& c) {
  const Expr mixed = tensordot(c["input1"], c["weight"], {-1}, {1});
  const Expr y = sum(mixed * unsqueeze(c["input2"], -2), {-1});
  return c.has("bias") ? y + c["bias"] : y;
}

Expr cross(const Call& c) {
  const Exprs both = broadcast_together({c.self(), c["other"]});
  const Shape& shape = both[0].value()->shape();
  const int64_t axis = c.has("dim") ? c.integer("dim") : std::ranges::find(shape, Dim(3)) - shape.begin();
  const auto turned = [&](size_t which, int first) {
    return take(both[which], axis, pack({first, (first + 1) % 3, (first + 2) % 3}));
  };
  return turned(0, 1) * turned(1, 2) - turned(0, 2) * turned(1, 1);
}

Expr kron(const Call& c) {
  const int64_t rank = std::max(c.self().rank(), c["other"].rank());
  const Exprs a = Exprs(rank - c.self().rank(), 1) + c.self().sizes();
  const Exprs b = Exprs(rank - c["other"].rank(), 1) + c["other"].sizes();
  Exprs left;
  Exprs right;
  Exprs result;
  for (int64_t axis = 0; axis < rank; ++axis) {
    left = left + Exprs{a[axis], 1};
    right = right + Exprs{1, b[axis]};
    result.push_back(a[axis] * b[axis]);
  }
  return reshape(reshape(c.self(), left) * reshape(c["other"], right), result);
}

Expr distances(Expr a, Expr b, double order) {
  return vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), order, {-1}, false);
}

Expr pairwise_distances(const Call& c) {
  const Expr rows = arange(c.self().size(0));
  const Expr pairs = emit("NonZero", {flatten(unsqueeze(rows, 1) < rows)});
  const Expr count = floor_divide(rows.size(0) * (rows.size(0) - 1), 2);
  return take(flatten(distances(c.self(), c.self(), c.real("p"))), 0, reshape(pairs, {count}));
}

Expr cosine_similarity(const Call& c) {
  Exprs both = broadcast_together({c["x1"], c["x2"]});
  const Ints axes = both[0].rank() == 0 ? Ints{} : Ints{c.integer("dim")};
  for (Expr& x : both) x = x / maximum(vector_norm(x, 2, axes, true), c["eps"]);
  return sum(both[0] * both[1], axes);
}

}  // namespace

Expr linear(Expr x, Expr weight, Expr bias) {
  const Expr y = matmul(x, weight.rank() == 2 ? transpose(weight, 0, 1) : weight);
  return bias ? y + bias : y;
}

Lowerings products_lowerings() {
  return {
      {"matmul linalg_matmul mm bmm mv dot vdot(self, other|mat2|vec|tensor)",
       [](const Call& c) { return matmul(c.self(), c["other"]); }},
      {"linear(self, weight, bias?)", [](const Call& c) { return linear(c.self(), c["weight"], c["bias"]); }},
      {"addmm addmv baddbmm(self, mat1|mat|batch1, mat2|vec|batch2, beta=1, alpha=1)",
       [](const Call& c) { return plus_self(c, matmul(c["mat1"], c["mat2"])); }},
      {"addbmm(self, batch1, batch2, beta=1, alpha=1)",
       [](const Call& c) { return plus_self(c, sum(matmul(c["batch1"], c["batch2"]), {0})); }},
      {"addr(self, vec1, vec2, beta=1, alpha=1)",
       [](const Call& c) { return plus_self(c, outer(c["vec1"], c["vec2"])); }},
      {"outer ger(self, vec2)", [](const Call& c) { return outer(c.self(), c["vec2"]); }},
      {"inner(self, other)", inner},
      {"linalg_vecdot(x, y, dim=-1)", [](const Call& c) { return sum(c["x"] * c["y"], {c.integer("dim")}); }},
      {"tensordot(self, other, dims_self, dims_other)",
       [](const Call& c) { return tensordot(c.self(), c["other"], c.ints("dims_self"), c.ints("dims_other")); }},
      {"einsum(equation, *tensors, path?)", einsum},
      {"bilinear(input1, input2, weight, bias?)", bilinear},
      {"cross(self, other, dim?)", cross},
      {"linalg_cross(self, other, dim=-1)", cross},
      {"kron(self, other)", kron},
      {"cdist _cdist_forward(x1, x2, p=2, compute_mode?)",
       [](const Call& c) { return distances(c["x1"], c["x2"], c.real("p")); }},
      {"pdist _pdist_forward(self, p=2)", pairwise_distances},
      {"dist(self, other, p=2)",
       [](const Call& c) { return vector_norm(flatten(c.self() - c["other"]), c.real("p"), {0}, false); }},
      {"pairwise_distance(x1, x2, p=2, eps=1e-06, keepdim=False)",
       [](const Call& c) { return vector_norm(c["x1"] - c["x2"] + c["eps"], c.real("p"), {-1}, c.flag("keepdim")); }},
      {"cosine_similarity(x1, x2, dim=1, eps=1e-08)", cosine_similarity},
  };
}

}  // namespace cleave::aten
