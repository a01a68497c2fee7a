// Elementwise operators, reductions and products.
#include <algorithm>
#include <numbers>

#include "aten/numerics.h"
#include "formats/mxnet/node_context.h"
#include "formats/mxnet/params.h"
#include "ops/expr/division.h"

namespace cleave::mxnet_format {
namespace {

const NameTable<std::string_view>& unary_operators() {
  static const NameTable<std::string_view> table{{"abs _npi_absolute", "Abs"},
                                                 {"negative _npi_negative", "Neg"},
                                                 {"exp _npi_exp", "Exp"},
                                                 {"log _npi_log", "Log"},
                                                 {"sqrt _npi_sqrt", "Sqrt"},
                                                 {"reciprocal", "Reciprocal"},
                                                 {"floor", "Floor"},
                                                 {"ceil", "Ceil"},
                                                 {"sign", "Sign"},
                                                 {"sin", "Sin"},
                                                 {"cos", "Cos"},
                                                 {"tan", "Tan"},
                                                 {"arcsin", "Asin"},
                                                 {"arccos", "Acos"},
                                                 {"arctan", "Atan"},
                                                 {"sinh", "Sinh"},
                                                 {"cosh", "Cosh"},
                                                 {"tanh _npi_tanh", "Tanh"},
                                                 {"arcsinh", "Asinh"},
                                                 {"arccosh", "Acosh"},
                                                 {"arctanh", "Atanh"},
                                                 {"erf", "Erf"},
                                                 {"relu _npx_relu", "Relu"},
                                                 {"sigmoid _npx_sigmoid LogisticRegressionOutput", "Sigmoid"},
                                                 {"softsign", "Softsign"},
                                                 {"softrelu", "Softplus"},
                                                 {"mish", "Mish"}};
  return table;
}

Exprs unary(NodeContext& c) {
  const std::string name = c.node.op == "Activation" ? c.node.text("act_type") : c.node.op;
  if (name == "log_sigmoid") return {-apply(op::Softplus, -c.input(0))};
  const std::string_view* op = unary_operators().find(name);
  if (op == nullptr) fail("the activation \"{}\" is not supported", name);
  return {apply(standard_op(*op), c.input(0))};
}

// One word for all the spellings of a binary operator: broadcast_add, _Plus, _plus_scalar, elemwise_add and so on.
std::string binary_kind(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  for (const std::string_view start : {"broadcast_", "elemwise_", "_npi_", "_"}) {
    if (name.starts_with(start)) name.erase(0, start.size());
  }
  for (const std::string_view end : {"scalar", "_"}) {
    if (name.ends_with(end)) name.erase(name.size() - end.size());
  }
  return name;
}

// Its remainder has the divisor's sign, and is 0 for a divisor of 0.
Expr remainder(Expr a, Expr b) {
  const Expr rest = floored_remainder(a, b);
  return is_float(a->dtype()) ? where(equal(b, 0), 0, rest) : rest;
}

Expr combine(const std::string& kind, Expr a, Expr b) {
  static const NameTable<const OpDef*> table{{"add plus grad_add", &op::Add},
                                             {"sub minus subtract", &op::Sub},
                                             {"mul multiply", &op::Mul},
                                             {"div true_divide", &op::Div},
                                             {"power", &op::Pow},
                                             {"maximum", &op::Max},
                                             {"minimum", &op::Min},
                                             {"equal not_equal", &op::Equal},
                                             {"greater", &op::Greater},
                                             {"greater_equal", &op::GreaterOrEqual},
                                             {"lesser", &op::Less},
                                             {"lesser_equal", &op::LessOrEqual},
                                             {"logical_and", &op::And},
                                             {"logical_or", &op::Or},
                                             {"logical_xor", &op::Xor}};
  if (kind == "mod") return remainder(a, b);
  if (kind.starts_with('r')) return combine(kind.substr(1), b, a);
  if (kind.starts_with("logical")) return apply(**table.find(kind), a.to(DType::kBool), b.to(DType::kBool));
  const Expr result = apply(**table.find(kind), a, b);
  return kind == "not_equal" ? ~result : result;
}

// Comparisons give 0 and 1 in their operands' type.
Exprs binary(NodeContext& c) {
  const std::string kind = binary_kind(c.node.op);
  const DType dtype = c.input(0)->dtype();
  if (!c.node.has("scalar")) return {combine(kind, c.input(0), c.input(1)).to(dtype)};
  const double number = c.node.real("scalar");
  const Expr second =
      kind.starts_with("logical") ? scalar(c, DType::kBool, number != 0 ? 1 : 0) : ExprLike(number).in(c, dtype);
  return {combine(kind, c.input(0), second).to(dtype)};
}

Exprs add_all(NodeContext& c) {
  Expr sum = c.input(0);
  for (Expr term : std::span(c.inputs).subspan(1)) sum = sum + term;
  return {sum};
}

// Adding a half before rounding down would itself round, just below a half and above 2^23.
Exprs round_number(NodeContext& c) {
  const Expr x = c.input(0);
  if (!is_float(x->dtype())) return {x};
  if (c.node.op == "rint") return {where(x - floor(x) > 0.5, ceil(x), floor(x))};
  const Expr whole = where(x < 0, ceil(x), floor(x));
  if (c.node.op != "round") return {whole};
  return {where(abs(x - whole) >= 0.5, whole + apply(op::Sign, x), whole)};
}

Exprs leaky_relu(NodeContext& c) {
  const Expr x = c.input(0);
  const std::string kind = c.node.text("act_type", "leaky");
  const double slope = c.node.real("slope", 0.25);
  if (kind == "leaky") return {emit(c, op::LeakyRelu, {x}, {{attr::kAlpha, slope}})};
  if (kind == "elu") return {emit(c, op::Elu, {x}, {{attr::kAlpha, slope}})};
  if (kind == "selu") return {apply(op::Selu, x)};
  if (kind == "gelu" || kind == "gelu_erf") return {apply(op::Gelu, x)};
  if (kind == "gelu_tanh") return {emit(c, op::Gelu, {x}, {{attr::kApproximate, "tanh"}})};
  if (kind == "rrelu")
    return {emit(c, op::LeakyRelu, {x},
                 {{attr::kAlpha, (c.node.real("lower_bound", 0.125) + c.node.real("upper_bound", 0.334)) / 2}})};
  if (kind != "prelu") fail("the activation \"{}\" is not supported", kind);
  // The slopes' axes are the input's from the second on.
  Expr slopes = c.input(1);
  if (slopes->rank() < x->rank()) slopes = unsqueeze(slopes, iota(slopes->rank(), x->rank() - 1));
  return {apply(op::PRelu, x, slopes)};
}

// Without NumPy's rules there are no scalars, so a result that would be one has the shape [1].
Expr at_least_vector(NodeContext& c, Expr x) {
  return x->rank() == 0 && !c.node.op.starts_with("_np") ? unsqueeze(x, {0}) : x;
}

Expr reduced(NodeContext& c, const OpDef& op) {
  const int64_t rank = c.input(0)->rank();
  const Ints given = normalise_axes(c.node.integers("axis"), rank);
  Ints axes = iota(0, rank);
  const bool excludes = c.node.flag("exclude");
  if (!given.empty()) std::erase_if(axes, [&](int64_t axis) { return contains(given, axis) == excludes; });
  return at_least_vector(c, reduce(op, c.input(0), axes, c.node.flag("keepdims")));
}

template <const OpDef* kOp>
Exprs reduction(NodeContext& c) {
  return {reduced(c, *kOp)};
}

template <const OpDef* kOp>
Exprs position(NodeContext& c) {
  const bool has_axis = c.node.has("axis") || c.node.op == "argmax_channel";
  const bool keeps_axis = c.node.flag("keepdims");
  const Expr x = c.input(0);
  Expr found = emit(c, *kOp, {has_axis ? x : reshape(x, {-1})},
                    {{attr::kAxis, has_axis ? c.axis("axis", 1) : 0}, {attr::kKeepdims, keeps_axis}});
  if (!has_axis && keeps_axis) found = reshape(found, ExprLikes(x->rank(), 1));
  return {at_least_vector(c, found).to(x->dtype())};
}

Exprs top_k(NodeContext& c) {
  const int64_t axis = c.axis("axis", -1);
  const bool sorts = c.node.op != "topk";
  const int64_t k = sorts ? 0 : c.node.integer("k", 1);
  const Attributes attributes{{attr::kAxis, axis}, {attr::kLargest, !c.node.flag("is_ascend", sorts)}};
  const Exprs top = emit_all(c, op::TopK, {c.input(0), k > 0 ? pack(c, {k}) : c.input(0).size(axis)}, attributes, 2);
  const std::string wanted = c.node.text("ret_typ", c.node.op == "sort" ? "value" : "indices");
  if (wanted == "mask") fail("it cannot return a mask");
  const Expr indices = top[1].to(dtype_from_mxnet(c.node.text("dtype", "float32")));
  return wanted == "indices" ? Exprs{indices} : Exprs{top[0], indices};
}

// The last axis of the first with the first axis of the second. A transposed operand has that axis at its other end.
Exprs dot(NodeContext& c) {
  const auto rotated = [&](Expr x, int64_t by) {
    Ints perm = iota(0, x->rank());
    std::ranges::rotate(perm, perm.begin() + normalise_axis(by % std::max<int64_t>(x->rank(), 1), x->rank()));
    return transpose(x, perm);
  };
  const Expr a = rotated(c.input(0), c.node.flag("transpose_a") ? 1 : 0);
  const Expr b = rotated(c.input(1), c.node.flag("transpose_b") ? -1 : 0);
  if (b->rank() <= 2) return {at_least_vector(c, matmul(a, b))};
  return {reshape(matmul(a, apply(op::Flatten, b)), {a.sizes(0, -1), b.sizes(1)})};
}

Exprs batch_dot(NodeContext& c) {
  const Expr a = c.node.flag("transpose_a") ? transpose_matrices(c.input(0)) : c.input(0);
  const Expr b = c.node.flag("transpose_b") ? transpose_matrices(c.input(1)) : c.input(1);
  return {matmul(a, b) * c.node.real("alpha", 1)};
}

Exprs choose(NodeContext& c) {
  Expr condition = c.input(0).to(DType::kBool);
  if (condition->rank() == 1) condition = unsqueeze(condition, iota(1, c.input(1)->rank()));
  return {where(condition, c.input(1), c.input(2))};
}

Exprs divide_by_root_of_size(NodeContext& c) {
  return {c.input(0) / sqrt(c.input(0).size(-1).to(c.input(0)->dtype()))};
}

}  // namespace

void add_math_converters(Converters& table) {
  unary_operators().for_each_name([&](std::string_view name) { table.add({{name, unary}}); });
  table.add({
      {"Activation log_sigmoid", unary},
      {"elemwise_add elemwise_sub elemwise_mul elemwise_div _add _plus _Plus _grad_add _sub _minus _Minus _mul _Mul "
       "_div _Div "
       "_mod _power _Power _maximum _Maximum _minimum _Minimum _equal _not_equal _greater _greater_equal _lesser "
       "_lesser_equal "
       "_logical_and _logical_or _logical_xor broadcast_add broadcast_plus broadcast_sub broadcast_minus broadcast_mul "
       "broadcast_div broadcast_mod broadcast_power broadcast_maximum broadcast_minimum broadcast_equal "
       "broadcast_not_equal "
       "broadcast_greater broadcast_greater_equal broadcast_lesser broadcast_lesser_equal broadcast_logical_and "
       "broadcast_logical_or broadcast_logical_xor _plus_scalar _minus_scalar _rminus_scalar _mul_scalar _div_scalar "
       "_rdiv_scalar _mod_scalar _rmod_scalar _power_scalar _rpower_scalar _maximum_scalar _minimum_scalar "
       "_equal_scalar "
       "_not_equal_scalar _greater_scalar _greater_equal_scalar _lesser_scalar _lesser_equal_scalar "
       "_logical_and_scalar "
       "_logical_or_scalar _logical_xor_scalar _PlusScalar _MinusScalar _RMinusScalar _MulScalar _DivScalar "
       "_RDivScalar "
       "_PowerScalar _RPowerScalar _MaximumScalar _MinimumScalar _npi_add _npi_subtract _npi_multiply _npi_true_divide "
       "_npi_power _npi_add_scalar _npi_subtract_scalar _npi_rsubtract_scalar _npi_multiply_scalar "
       "_npi_true_divide_scalar "
       "_npi_rtrue_divide_scalar _npi_power_scalar",
       binary},
      {"add_n ElementWiseSum", add_all},
      {"square _npi_square", [](NodeContext& c) -> Exprs { return {c.input(0) * c.input(0)}; }},
      {"rsqrt", [](NodeContext& c) -> Exprs { return {1 / sqrt(c.input(0))}; }},
      {"log2", [](NodeContext& c) -> Exprs { return {log(c.input(0)) * std::numbers::log2e}; }},
      {"log10", [](NodeContext& c) -> Exprs { return {log(c.input(0)) * std::numbers::log10e}; }},
      {"log1p", [](NodeContext& c) -> Exprs { return {aten::log1p(c.input(0)).plain()}; }},
      {"expm1", [](NodeContext& c) -> Exprs { return {aten::expm1(c.input(0)).plain()}; }},
      {"logical_not", [](NodeContext& c) -> Exprs { return {equal(c.input(0), 0).to(c.input(0)->dtype())}; }},
      {"round rint trunc fix", round_number},
      {"clip", [](NodeContext& c) -> Exprs { return {clip(c.input(0), c.node.real("a_min"), c.node.real("a_max"))}; }},
      {"hard_sigmoid",
       [](NodeContext& c) -> Exprs {
         return {clip(c.input(0) * c.node.real("alpha", 0.2) + c.node.real("beta", 0.5), 0, 1)};
       }},
      {"LeakyReLU", leaky_relu},
      {"Cast cast amp_cast",
       [](NodeContext& c) -> Exprs { return {c.input(0).to(dtype_from_mxnet(c.node.text("dtype")))}; }},
      {"where", choose},
      {"sum sum_axis _np_sum _npi_sum", reduction<&op::ReduceSum>},
      {"mean _npi_mean", reduction<&op::ReduceMean>},
      {"max max_axis _np_max _npi_max", reduction<&op::ReduceMax>},
      {"min min_axis _np_min _npi_min", reduction<&op::ReduceMin>},
      {"prod", reduction<&op::ReduceProd>},
      {"norm",
       [](NodeContext& c) -> Exprs {
         return {reduced(c, c.node.integer("ord", 2) == 1 ? op::ReduceL1 : op::ReduceL2)};
       }},
      {"argmax argmax_channel", position<&op::ArgMax>},
      {"argmin", position<&op::ArgMin>},
      {"topk sort argsort", top_k},
      {"dot", dot},
      {"batch_dot _linalg_gemm2 _npi_matmul", batch_dot},
      {"_contrib_div_sqrt_dim", divide_by_root_of_size},
  });
}

}  // namespace cleave::mxnet_format
