#include "targets/htp/qdq/equalising.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "targets/htp/qdq/roles.h"
#include "tensor/elements.h"
#include "tensor/recipes.h"

namespace cleave::htp {
namespace {

// A channel that was nearly silent on the samples may not be so later, and must then still fit the tensor's range. So
// it grows less than a large one shrinks.
constexpr double kMostDoublings = 3;
constexpr double kMostHalvings = 6;

// The axis of the weights that runs over the input's channels, for the layers that can take a factor for each.
std::optional<int64_t> input_axis_of_weights(const Node& node) {
  if (role_of(node) != Role::kLayer) return std::nullopt;
  if (node.is(op::Conv) && node.get(attr::kGroup) == 1) return 1;
  if (node.is(op::Gemm)) return node.get(attr::kTransB) ? 1 : 0;
  return node.is(op::MatMul) && node.input(1)->has_rank(2) ? std::optional<int64_t>(0) : std::nullopt;
}

int64_t channel_axis_of_data(const Node& layer, const Value& data) { return layer.is(op::Conv) ? 1 : data.rank() - 1; }

// A constant operand, and its axis that runs over a junction's channels.
struct ScaledOperand {
  Node* node;
  size_t index;
  int64_t axis;
};
using ScaledOperands = std::vector<ScaledOperand>;

// Layers that read one tensor, and the constants before them that can take a factor for each of its channels.
struct Junction {
  ScaledOperands before;
  ScaledOperands readers;
  int64_t channels = 0;
};

// The node's constant operand, if it has an entry for each index along this axis of the result.
std::optional<ScaledOperand> operand_along(Node& node, size_t index, int64_t axis) {
  const Value* operand = node.input(index);
  if (operand->constant() == nullptr) return std::nullopt;
  const int64_t own_axis = axis - (node.output()->rank() - operand->rank());
  if (own_axis < 0 || operand->dim(own_axis) != node.output()->dim(axis)) return std::nullopt;
  return ScaledOperand{&node, index, own_axis};
}

// The constants to scale so that the node's result is scaled along this axis. Empty if there are none.
ScaledOperands constants_that_scale(Node& node, int64_t axis) {
  const bool is_last = axis == node.output()->rank() - 1;
  const Role role = role_of(node);
  std::vector<std::optional<ScaledOperand>> wanted;
  if (node.is(op::Mul) || (role == Role::kNorm && is_last && !node.is(op::InstanceNormalization))) {
    for (size_t index = 1; index < node.inputs().size(); ++index) wanted.push_back(operand_along(node, index, axis));
  } else if (role == Role::kLayer && (node.is(op::Conv) ? axis == 1 : is_last && input_axis_of_weights(node))) {
    wanted.emplace_back(ScaledOperand{&node, 1, node.is(op::Conv) ? 0 : 1 - input_axis_of_weights(node).value()});
    if (node.input(2) != nullptr) wanted.emplace_back(ScaledOperand{&node, 2, 0});
  }
  ScaledOperands operands;
  for (const std::optional<ScaledOperand>& operand : wanted) {
    if (!operand) return {};
    operands.push_back(*operand);
  }
  return operands;
}

// Goes back through the nodes that commute with a positive factor, to one that can take it in.
ScaledOperands constants_before(const Value& shared, int64_t axis) {
  ScaledOperands operands;
  for (Node* node = shared.producer(); node != nullptr && node->output_count() == 1;) {
    if (const ScaledOperands own = constants_that_scale(*node, axis); !own.empty()) {
      operands.insert(operands.end(), own.begin(), own.end());
      return operands;
    }
    const std::optional<ScaledOperand> shift = node->is(op::Add) ? operand_along(*node, 1, axis) : std::nullopt;
    if (!shift && !is_one_of(*node, {&op::Relu, &op::LeakyRelu})) break;
    if (!node->input(0)->has_one_use() || !have_same_shape(node->input(0), &shared)) break;
    if (shift) operands.push_back(*shift);
    node = node->input(0)->producer();
  }
  return {};
}

std::optional<Junction> junction_at(const Value& shared) {
  Junction junction;
  std::optional<int64_t> axis;
  for (const Use& use : shared.uses()) {
    Node& reader = *use.user;
    if (reader.is_return() || &reader.graph() != shared.graph()) return std::nullopt;
    const std::optional<int64_t> weights_axis = input_axis_of_weights(reader);
    if (!weights_axis || (axis && axis != channel_axis_of_data(reader, shared))) return std::nullopt;
    axis = channel_axis_of_data(reader, shared);
    junction.readers.push_back({&reader, 1, *weights_axis});
  }
  if (!axis) return std::nullopt;
  junction.before = constants_before(shared, *axis);
  junction.channels = shared.dim(*axis).value();
  return junction.before.empty() ? std::nullopt : std::optional(junction);
}

// For each input channel, the largest share that its weights have of their output channel's largest.
std::vector<double> weight_sizes(const Junction& junction) {
  std::vector<double> sizes(junction.channels);
  for (const ScaledOperand& reader : junction.readers) {
    const Tensor& weights = *reader.node->input(1)->constant();
    const Bytes bytes = weights.bytes();
    const int64_t taps = product(std::span(weights.shape()).subspan(2));
    const int64_t in_axis = reader.axis;
    const auto place_of = [&](int64_t index, int64_t axis) {
      return axis == 0 ? index / taps / weights.shape()[1] : index / taps % weights.shape()[1];
    };
    const auto size_of = [&](int64_t index) -> double { return std::abs(load_element<float>(bytes.data(), index)); };
    std::vector<double> largest(weights.shape()[1 - in_axis]);
    for (int64_t i = 0; i < weights.count(); ++i) {
      double& size = largest[place_of(i, 1 - in_axis)];
      size = std::max(size, size_of(i));
    }
    for (int64_t i = 0; i < weights.count(); ++i) {
      double& size = sizes[place_of(i, in_axis)];
      if (size_of(i) > 0) size = std::max(size, size_of(i) / largest[place_of(i, 1 - in_axis)]);
    }
  }
  return sizes;
}

// What each channel is to be divided by. The median channel keeps its size.
std::vector<double> factors_for(const Junction& junction, const ChannelStatistics& input) {
  std::vector<double> doublings = weight_sizes(junction);
  for (size_t i = 0; i < doublings.size(); ++i)
    doublings[i] = std::log2(std::hypot(input.mean.at(i), input.deviation.at(i)) / doublings[i]) / 2;
  std::vector<double> sorted = doublings;
  std::erase_if(sorted, [](double number) { return !std::isfinite(number); });
  std::ranges::sort(sorted);
  std::vector<double> factors;
  for (const double number : doublings) {
    const double offset = std::isfinite(number) ? number - sorted[sorted.size() / 2] : 0;
    factors.push_back(std::exp2(std::round(std::clamp(offset, -kMostDoublings, kMostHalvings))));
  }
  return factors;
}

void scale(const ScaledOperand& operand, const std::vector<double>& factors) {
  const Tensor& constant = *operand.node->input(operand.index)->constant();
  Ints shape(constant.rank(), 1);
  shape[operand.axis] = std::ssize(factors);
  const Tensor scaled = multiplied(constant, Tensor::of_doubles(DType::kF32, shape, factors));
  Graph::set_input(*operand.node, operand.index, operand.node->graph().model().constant(scaled));
}

Value* add_input_with_channels_last(Builder& builder, const Node& layer) {
  const Expr x(builder, layer.input(0));
  if (!layer.is(op::Conv)) return x;
  Ints order = iota(0, x->rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transpose(x, order);
}

}  // namespace

void equalise_channels(Model& model, const Laboratory& laboratory, const std::function<bool(const Node&)>& is_kept) {
  const auto must_stay = [&](const ScaledOperand& operand) { return is_kept && is_kept(*operand.node); };
  std::vector<Junction> junctions;
  std::vector<const Node*> layers;
  for (const Node& node : model.graph()) {
    const std::optional<Junction> junction = junction_at(*node.output());
    if (!junction || std::ranges::any_of(junction->before, must_stay)) continue;
    if (std::ranges::any_of(junction->readers, must_stay)) continue;
    layers.push_back(junctions.emplace_back(*junction).readers.front().node);
  }
  if (layers.empty()) return;
  const Calibration calibration(model, layers, add_input_with_channels_last, /*keeps_rows=*/false, laboratory);
  for (const Junction& junction : junctions) {
    std::vector<double> factors = factors_for(junction, calibration.profile_of(*junction.readers.front().node)->input);
    if (std::ranges::count(factors, 1.0) == std::ssize(factors)) continue;
    for (const ScaledOperand& reader : junction.readers) scale(reader, factors);
    for (double& factor : factors) factor = 1 / factor;
    for (const ScaledOperand& operand : junction.before) scale(operand, factors);
  }
}

}  // namespace cleave::htp
