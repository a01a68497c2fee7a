// Elementwise operators, reductions and products.
#include <algorithm>
#include <numbers>

#include "aten/numerics.h"
#include "formats/mxnet/call.h"
#include "formats/mxnet/params.h"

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

Values unary(Call& c) {
  const std::string name = c.node.op == "Activation" ? c.node.text("act_type") : c.node.op;
  if (name == "log_sigmoid") return {c.add(op::Neg, {c.add(op::Softplus, {c.add(op::Neg, {c.input(0)})})})};
  const std::string_view* op = unary_operators().find(name);
  if (op == nullptr) fail("the activation \"{}\" is not supported", name);
  return {c.add(standard_op(*op), {c.input(0)})};
}

// One word for all the spellings of a binary operator: broadcast_add, _Plus, _plus_scalar, elemwise_add and so on.
std::string binary_kind(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  for (const std::string_view start : {"broadcast_", "elemwise_", "_npi_", "_"}) {
    if (name.starts_with(start)) name.erase(0, start.size());
  }
  for (const std::string_view end : {"scalar", "_"}) {
    if (name.ends_with(end)) name.resize(name.size() - end.size());
  }
  return name;
}

// Its remainder has the divisor's sign, and is 0 for a divisor of 0.
Value* remainder(Call& c, Term a, Term b) {
  Value* like = a.value != nullptr ? a.value : b.value;
  Value* divisor = b.value != nullptr ? b.value : c.scalar(like->dtype(), b.number);
  if (!is_float(like->dtype())) return c.apply(op::Mod, a, divisor);
  Value* rest = aten::remainder(a.value != nullptr ? a.value : c.scalar(like->dtype(), a.number), divisor).value();
  return c.where(c.apply(op::Equal, divisor, 0), 0, rest);
}

Value* combine(Call& c, const std::string& kind, Term a, Term b) {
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
  if (kind == "mod") return remainder(c, a, b);
  if (kind.starts_with('r')) return combine(c, kind.substr(1), b, a);
  const auto truth = [&](Term term) {
    return term.value != nullptr ? c.cast(term.value, DType::kBool) : c.scalar(DType::kBool, term.number != 0);
  };
  if (kind.starts_with("logical")) return c.apply(**table.find(kind), truth(a), truth(b));
  Value* result = c.apply(**table.find(kind), a, b);
  return kind == "not_equal" ? c.add(op::Not, {result}) : result;
}

// Comparisons give 0 and 1 in their operands' type.
Values binary(Call& c) {
  const Term second = c.node.has("scalar") ? Term(c.node.real("scalar")) : c.input(1);
  return {c.cast(combine(c, binary_kind(c.node.op), c.input(0), second), c.input(0)->dtype())};
}

Values add_all(Call& c) {
  Value* sum = c.input(0);
  for (Value* term : std::span(c.inputs).subspan(1)) sum = c.plus(sum, term);
  return {sum};
}

// Adding a half before rounding down would itself round, just below a half and above 2^23.
Values round_number(Call& c) {
  const aten::Expr x = c.input(0);
  if (!is_float(x.dtype())) return {x.value()};
  if (c.node.op == "rint") return {where(x - floor(x) > 0.5, ceil(x), floor(x)).value()};
  const aten::Expr whole = trunc(x);
  if (c.node.op != "round") return {whole.value()};
  return {where(abs(x - whole) >= 0.5, whole + c.add(op::Sign, {x.value()}), whole).value()};
}

Values leaky_relu(Call& c) {
  Value* x = c.input(0);
  const std::string kind = c.node.text("act_type", "leaky");
  const double slope = c.node.real("slope", 0.25);
  if (kind == "leaky") return {c.add(op::LeakyRelu, {x}, {{attr::kAlpha, slope}})};
  if (kind == "elu") return {c.add(op::Elu, {x}, {{attr::kAlpha, slope}})};
  if (kind == "selu") return {c.add(op::Selu, {x})};
  if (kind == "gelu" || kind == "gelu_erf") return {c.add(op::Gelu, {x})};
  if (kind == "gelu_tanh") return {c.add(op::Gelu, {x}, {{attr::kApproximate, "tanh"}})};
  if (kind == "rrelu")
    return {c.add(op::LeakyRelu, {x},
                  {{attr::kAlpha, (c.node.real("lower_bound", 0.125) + c.node.real("upper_bound", 0.334)) / 2}})};
  if (kind != "prelu") fail("the activation \"{}\" is not supported", kind);
  // The slopes' axes are the input's from the second on.
  Value* slopes = c.input(1);
  if (slopes->rank() < x->rank()) slopes = c.unsqueeze(slopes, iota(slopes->rank(), x->rank() - 1));
  return {c.add(op::PRelu, {x, slopes})};
}

// Without NumPy's rules there are no scalars, so a result that would be one has the shape [1].
Value* at_least_vector(Call& c, Value* x) {
  return x->rank() == 0 && !c.node.op.starts_with("_np") ? c.unsqueeze(x, {0}) : x;
}

Value* reduced(Call& c, const OpDef& op) {
  const int64_t rank = c.input(0)->rank();
  const Ints given = normalise_axes(c.node.integers("axis"), rank);
  Ints axes = iota(0, rank);
  const bool excludes = c.node.flag("exclude");
  if (!given.empty()) std::erase_if(axes, [&](int64_t axis) { return contains(given, axis) == excludes; });
  return at_least_vector(c, c.reduce(op, c.input(0), axes, c.node.flag("keepdims")));
}

template <const OpDef* kOp>
Values reduction(Call& c) {
  return {reduced(c, *kOp)};
}

template <const OpDef* kOp>
Values position(Call& c) {
  const bool has_axis = c.node.has("axis") || c.node.op == "argmax_channel";
  const bool keeps_axis = c.node.flag("keepdims");
  Value* x = c.input(0);
  Value* found = c.add(*kOp, {has_axis ? x : c.reshape(x, {-1})},
                       {{attr::kAxis, has_axis ? c.axis("axis", 1) : 0}, {attr::kKeepdims, keeps_axis}});
  if (!has_axis && keeps_axis) found = c.reshape(found, Terms(x->rank(), 1));
  return {c.cast(at_least_vector(c, found), x->dtype())};
}

Values top_k(Call& c) {
  const int64_t axis = c.axis("axis", -1);
  const bool sorts = c.node.op != "topk";
  const int64_t k = sorts ? 0 : c.node.integer("k", 1);
  const Attributes attributes{{attr::kAxis, axis}, {attr::kLargest, !c.node.flag("is_ascend", sorts)}};
  const Node& top = c.add_node({op::TopK, {c.input(0), k > 0 ? c.ints({k}) : c.size(c.input(0), axis)}, attributes, 2});
  const std::string wanted = c.node.text("ret_typ", c.node.op == "sort" ? "value" : "indices");
  if (wanted == "mask") fail("it cannot return a mask");
  Value* indices = c.cast(top.output(1), dtype_from_mxnet(c.node.text("dtype", "float32")));
  return wanted == "indices" ? Values{indices} : Values{top.output(0), indices};
}

// The last axis of the first with the first axis of the second. A transposed operand has that axis at its other end.
Values dot(Call& c) {
  const auto rotated = [&](Value* x, int64_t by) {
    Ints perm = iota(0, x->rank());
    std::ranges::rotate(perm, perm.begin() + normalise_axis(by % std::max<int64_t>(x->rank(), 1), x->rank()));
    return c.transpose(x, perm);
  };
  Value* a = rotated(c.input(0), c.node.flag("transpose_a") ? 1 : 0);
  Value* b = rotated(c.input(1), c.node.flag("transpose_b") ? -1 : 0);
  if (b->rank() <= 2) return {at_least_vector(c, c.add(op::MatMul, {a, b}))};
  return {c.reshape(c.add(op::MatMul, {a, c.add(op::Flatten, {b})}), {c.sizes(a, 0, -1), c.sizes(b, 1)})};
}

Values batch_dot(Call& c) {
  Value* a = c.node.flag("transpose_a") ? c.transpose_matrices(c.input(0)) : c.input(0);
  Value* b = c.node.flag("transpose_b") ? c.transpose_matrices(c.input(1)) : c.input(1);
  return {c.times(c.add(op::MatMul, {a, b}), c.node.real("alpha", 1))};
}

Values choose(Call& c) {
  Value* condition = c.cast(c.input(0), DType::kBool);
  if (condition->rank() == 1) condition = c.unsqueeze(condition, iota(1, c.input(1)->rank()));
  return {c.where(condition, c.input(1), c.input(2))};
}

Values divide_by_root_of_size(Call& c) {
  return {c.over(c.input(0), c.add(op::Sqrt, {c.cast(c.size(c.input(0), -1), c.input(0)->dtype())}))};
}

Value* log_of(Call& c, Value* x) { return c.add(op::Log, {x}); }

}  // namespace

void add_math_meanings(Meanings& table) {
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
      {"square _npi_square", [](Call& c) -> Values { return {c.times(c.input(0), c.input(0))}; }},
      {"rsqrt", [](Call& c) -> Values { return {c.over(1, c.add(op::Sqrt, {c.input(0)}))}; }},
      {"log2", [](Call& c) -> Values { return {c.times(log_of(c, c.input(0)), std::numbers::log2e)}; }},
      {"log10", [](Call& c) -> Values { return {c.times(log_of(c, c.input(0)), std::numbers::log10e)}; }},
      {"log1p", [](Call& c) -> Values { return {aten::log1p(c.input(0)).value()}; }},
      {"expm1", [](Call& c) -> Values { return {aten::expm1(c.input(0)).value()}; }},
      {"logical_not",
       [](Call& c) -> Values { return {c.cast(c.apply(op::Equal, c.input(0), 0), c.input(0)->dtype())}; }},
      {"round rint trunc fix", round_number},
      {"clip", [](Call& c) -> Values { return {c.clip(c.input(0), c.node.real("a_min"), c.node.real("a_max"))}; }},
      {"hard_sigmoid",
       [](Call& c) -> Values {
         return {c.clip(c.plus(c.times(c.input(0), c.node.real("alpha", 0.2)), c.node.real("beta", 0.5)), 0, 1)};
       }},
      {"LeakyReLU", leaky_relu},
      {"Cast cast amp_cast",
       [](Call& c) -> Values { return {c.cast(c.input(0), dtype_from_mxnet(c.node.text("dtype")))}; }},
      {"where", choose},
      {"sum sum_axis _np_sum _npi_sum", reduction<&op::ReduceSum>},
      {"mean _npi_mean", reduction<&op::ReduceMean>},
      {"max max_axis _np_max _npi_max", reduction<&op::ReduceMax>},
      {"min min_axis _np_min _npi_min", reduction<&op::ReduceMin>},
      {"prod", reduction<&op::ReduceProd>},
      {"norm",
       [](Call& c) -> Values { return {reduced(c, c.node.integer("ord", 2) == 1 ? op::ReduceL1 : op::ReduceL2)}; }},
      {"argmax argmax_channel", position<&op::ArgMax>},
      {"argmin", position<&op::ArgMin>},
      {"topk sort argsort", top_k},
      {"dot", dot},
      {"batch_dot _linalg_gemm2 _npi_matmul", batch_dot},
      {"_contrib_div_sqrt_dim", divide_by_root_of_size},
  });
}

}  // namespace cleave::mxnet_format
