#include "compiler/exactness.h"

#include <cmath>

#include "operators/rounded_convolution/rounded_convolution.h"
#include "ops/expr/tensors.h"
#include "ops/function_body.h"
#include "verify/sensitivity.h"

namespace cleave {
namespace {

// The bodies of 8-bit layers get the same integers. This leaves room for the kernels' cheaper activations, and for a
// normalisation that rounds otherwise.
constexpr double kInt8Tolerance = 2e-3;
// Those of 16-bit layers do not round the input at all, so they have the tolerance of --precision fast.
constexpr double kInt16Tolerance = 1e-2;

double tolerance_of(const Node& layer) {
  return bit_width(layer.input(1)->dtype()) == 8 ? kInt8Tolerance : kInt16Tolerance;
}

// The numbers that a layer's outputs stand for.
Expr result_of(Builder& builder, const Node& layer, const Values& outputs) {
  const Expr first(builder, outputs.front());
  if (!writes_rounded_pixels(layer)) return first;
  return (first.to(DType::kF32) - abi::rounded::kZeroPoint) * outputs.at(abi::rounded::kScales);
}

// The squares of the distance and of the body's norm, over the elements that are not NaN in both.
Exprs compare_with_body(Builder& builder, const Node& layer) {
  const Expr kernel = result_of(builder, layer, layer.outputs());
  const Expr body = result_of(builder, layer, builder.inline_graph(function_body(layer)->graph(), layer.inputs()));
  const Expr is_nan = apply(op::IsNaN, kernel) & apply(op::IsNaN, body);
  const auto squares = [&](Expr x) {
    return reduce(op::ReduceSumSquare, reshape(where(is_nan, 0.0, x), {-1}), {0}, true);
  };
  return {squares(kernel - body), squares(body)};
}

}  // namespace

Exactness measure_exactness(const Model& model, const Sample& sample, const Laboratory& laboratory) {
  Experiment experiment(model, laboratory.folder);
  std::vector<const Node*> layers;
  for (const Node& node : model.graph()) {
    if (!multiplies_integers(node)) continue;
    layers.push_back(&node);
    Node& copy = experiment.copy_of(node);
    experiment.observe(copy, [&](Builder& builder) { return compare_with_body(builder, copy); });
  }
  if (layers.empty()) return {};
  // Each body expands its weights to floats, in several steps. None of those may outlast the layer.
  const SessionOptions options{
      .optimise = false, .kernels = true, .frugal = true, .reuses_buffers = false, .threads = laboratory.threads};
  const Outputs outputs = run_sample(experiment.open(options), sample);

  Exactness exactness;
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::vector<double> squares = outputs.at(model.graph().outputs().size() + i).at(0).to_doubles();
    // An infinity in the body shows nothing either way.
    if (!std::isfinite(squares[1])) continue;
    const double error = squares[0] == 0 ? 0 : std::sqrt(squares[0] / squares[1]);
    ++exactness.layers;
    exactness.error = std::max(exactness.error, error);
    if (exactness.fault.empty() && (std::isnan(error) || error > tolerance_of(*layers[i]))) {
      exactness.fault =
          format("the kernel of {} is {:.1e} from its body, on {}", layers[i]->describe(), error, sample.description);
    }
  }
  return exactness;
}

}  // namespace cleave
