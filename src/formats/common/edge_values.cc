// Spells out the edge cases in which a runtime's operator differs from a framework's, wherever that can be seen.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "aten/numerics.h"
#include "formats/common/names.h"
#include "formats/common/respelling.h"
#include "ops/queries.h"

namespace cleave {
namespace {

using aten::Expr;
using aten::Exprs;

// How many nodes the searches below follow a value through.
constexpr int kLongestWalk = 8;

bool is_any_of(const Node& node, std::string_view names) {
  return !node.is_return() && is_among(node.op().name, names);
}

// The other operand of a Mul, if that is a number.
std::optional<double> factor_at(const Use& use) {
  return use.user->is(op::Mul) ? single_element(use.user->input(1 - use.index)) : std::nullopt;
}

// Whether an error that is small beside 1 can grow large in something that reads the value.
bool is_magnified(const Value& value, int depth = 0) {
  constexpr double kLargeFactor = 1000;
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    const Node& reader = *use.user;
    if (is_any_of(reader, "Log Sqrt Reciprocal") || (reader.is(op::Div) && use.index == 1)) return true;
    if (reader.is(op::Pow) && use.index == 0) return single_element(reader.input(1)).value_or(0) < 1;
    if (std::fabs(factor_at(use).value_or(0)) >= kLargeFactor) return true;
    const bool stays_small = factor_at(use) || reader.has(kReshapes) || reader.has(kReduces) ||
                             (reader.is(op::Add) && single_element(reader.input(1 - use.index))) ||
                             is_any_of(reader, "Cast Clip Concat Gather GatherElements Max Min Slice Transpose");
    return stays_small && depth < kLongestWalk && is_magnified(*reader.output(), depth + 1);
  });
}

// Whether all that reads the value multiplies another tensor by it, as Gelu's formula does.
bool only_gates(const Value& value) {
  return std::ranges::all_of(value.uses(), [](const Use& use) {
    if (!use.user->is(op::Mul)) return false;
    return !factor_at(use) ||
           std::ranges::all_of(use.user->output()->uses(), [](const Use& next) { return next.user->is(op::Mul); });
  });
}

// Whether the value only goes into tensors that have no elements when `count` is 0, as in a normalisation.
bool vanishes_with(const Value& value, Dim count, int depth = 0) {
  if (value.has_shape() && exact_div(product(value.shape()), count)) return true;
  return depth < kLongestWalk && std::ranges::all_of(
                                     value.uses(),
                                     [&](const Use& use) {
                                       const Node& reader = *use.user;
                                       return (reader.has(kElementwise) || reader.has(kReshapes)) &&
                                              vanishes_with(*reader.output(), count, depth + 1);
                                     });
}

// Whether it is the maximum that a softmax subtracts. There the sum spreads a NaN over the same elements.
bool shifts_softmax(const Node& maximum) {
  const auto sole_reader = [](const Value* value, const OpDef& op) {
    return value->has_one_use() && value->uses()[0].user->is(op) ? value->uses()[0].user : nullptr;
  };
  const Node* shift = sole_reader(maximum.output(), op::Sub);
  const Node* exp = shift != nullptr ? sole_reader(shift->output(), op::Exp) : nullptr;
  if (exp == nullptr || shift->input(0) != maximum.input(0)) return false;
  return std::ranges::all_of(exp->output()->uses(), [&](const Use& use) {
    const Node* sum = use.user->is(op::Div) ? use.user->input(1)->producer() : use.user;
    return sum != nullptr && sum->is(op::ReduceSum) && sum->input(0) == exp->output() &&
           reduced_axes(*sum) == reduced_axes(maximum);
  });
}

// The node's operator and settings on another first input.
Expr applied_to(const Node& node, Expr x, const OpDef& op) {
  Values inputs = node.inputs();
  inputs.front() = x.value();
  return aten::Recording::builder().add(op, inputs, node.attributes());
}

// A sum of magnitudes is NaN just where one of its terms is.
Exprs extreme_keeping_nan(const Node& node) {
  if (shifts_softmax(node)) return {};
  const Expr x = node.input(0);
  return {where(is_nan(applied_to(node, x, op::ReduceL1)), std::nan(""), applied_to(node, x, node.op()))};
}

Exprs pool_keeping_nan(const Node& node) {
  const Expr x = node.input(0);
  const Expr has_nan = applied_to(node, is_nan(x).to(x.dtype()), node.op()) > 0;
  return {where(has_nan, std::nan(""), applied_to(node, x, node.op()))};
}

// Sums and products of sizes, counts of booleans, and all of int32 that does not overflow fit a double.
Exprs exact_integer_reduction(const Node& node, const Ints& axes) {
  const Expr x = node.input(0);
  const Node* cast = x.value()->produced_by(op::Cast);
  const bool counts = cast != nullptr && cast->input(0)->dtype() == DType::kBool;
  if (counts || x.value()->type().contents || x.dtype() == DType::kI32) return {};
  const bool keeps = node.get(attr::kKeepdims);
  if (node.is(op::ReduceProd)) return {integer_product(x, axes, keeps)};
  if (node.is(op::ReduceSum)) return {integer_sum(x, axes, keeps)};
  if (x.dtype() != DType::kI64) return {};
  return {aten::emit(op::Div, {integer_sum(x, axes, keeps), maximum(product_of(pick(x.sizes(), axes)), 1)})};
}

class EdgeValues {
 public:
  EdgeValues(const Graph& graph, bool pools_keep_nan) : pools_keep_nan_(pools_keep_nan) {
    for_each_node(graph, [&](const Node& node) {
      const auto is_convolved = [&](const Value* input) {
        return input != nullptr && after_convolutions_.contains(input->producer());
      };
      if (node.is(op::Conv) || std::ranges::any_of(node.inputs(), is_convolved)) after_convolutions_.insert(&node);
      if (&node.graph() != &graph || !is_any_of(node, "Conv MaxPool AveragePool") || node.has(kOpaque)) return;
      const Shape shape = node.output()->type().shape.value_or(Shape{});
      for (size_t axis = 2; axis < shape.size(); ++axis) nonempty_sizes_.insert(shape[axis].polynomial());
    });
  }

  Exprs spelling_of(const Node& node) const {
    const Expr x = node.input(0);
    const Ints axes = node.has(kReduces) && x.value()->has_shape() ? reduced_axes(node).value_or(Ints{}) : Ints{};
    if (is_integer(x.dtype()) && is_any_of(node, "ReduceSum ReduceProd ReduceMean") && !axes.empty()) {
      return exact_integer_reduction(node, axes);
    }
    if (!is_float(x.dtype())) return {};
    if (node.is(op::ReduceMean) && !axes.empty()) return mean_of_nothing(node, axes);
    if (is_any_of(node, "ReduceMax ReduceMin")) return extreme_keeping_nan(node);
    // After a convolution a pool is on the hot path, and there the `cpu` target's own kernel keeps NaN.
    if (is_any_of(node, "MaxPool GlobalMaxPool") && pools_keep_nan_ && node.output_count() == 1 &&
        !after_convolutions_.contains(&node)) {
      return pool_keeping_nan(node);
    }
    // Runtimes approximate Sigmoid to an absolute error, and Softplus to a relative one.
    if (node.is(op::Sigmoid) && x.dtype() != DType::kF64 && is_magnified(*node.output())) {
      return {exp(-aten::emit(op::Softplus, {-x}))};
    }
    // TensorFlow's Erfc(x) was translated as Erf(-x) + 1, in which the rules know Gelu.
    const Node* erf = node.is(op::Add) ? x.value()->produced_by(op::Erf) : nullptr;
    if (erf != nullptr && !node.origins().empty() && node.origins().front()->op == "Erfc" &&
        (!only_gates(*node.output()) || is_magnified(*node.output()))) {
      return {erfc(-Expr(erf->input(0)))};
    }
    return {};
  }

 private:
  // It is NaN, where ONNX Runtime gives 0.
  Exprs mean_of_nothing(const Node& node, Ints axes) const {
    const Expr x = node.input(0);
    std::erase_if(axes, [&](int64_t axis) {
      const Dim size = x.dim(axis);
      return size.lower_bound() > 0 || (!size.is_constant() && nonempty_sizes_.contains(size.polynomial()));
    });
    if (axes.empty()) return {};
    const Dim count = product(pick(x.value()->shape(), axes));
    if (count != 0 && vanishes_with(*node.output(), count)) return {};
    const Expr is_empty = equal(product_of(pick(x.sizes(), axes)), 0);
    return {applied_to(node, x, node.op()) * where(is_empty, std::nan(""), 1.0).to(x.dtype())};
  }

  bool pools_keep_nan_;
  std::unordered_set<const Node*> after_convolutions_;
  // The model cannot run where one of these is 0.
  std::unordered_set<const sym::Polynomial*> nonempty_sizes_;
};

}  // namespace

void keep_edge_values(Graph& graph, bool pools_keep_nan) {
  const EdgeValues edges(graph, pools_keep_nan);
  respell(graph, [&](const Node& node) { return edges.spelling_of(node); });
}

}  // namespace cleave
