#include "rules/fuse/affine.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

template <class Combine>
ChannelVector combined(const ChannelVector& a, const ChannelVector& b, Combine combine) {
  const bool repeats_one = std::min(a.size(), b.size()) == 1;
  if (a.size() != b.size() && !repeats_one) throw_decline("{} channels meet {}", a.size(), b.size());
  std::vector<double> values(std::max(a.size(), b.size()));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = combine(a[i], b[i]);
  return ChannelVector(values);
}

std::optional<Affine> from_batch_norm(const Node& node) {
  if (node.get(attr::kTrainingMode) || !node.uses_only_first_output()) return std::nullopt;
  std::vector<ChannelVector> parts;
  for (const Value* input : std::span(node.inputs()).subspan(1)) {
    if (input->constant() == nullptr || input->constant()->count() == 0) return std::nullopt;
    if (input->shape() != Shape{node.input(0)->dim(1)}) return std::nullopt;
    parts.emplace_back(input->constant()->to_doubles());
  }
  const ChannelVector variance = parts[3] + node.get(attr::kEpsilon);
  const ChannelVector scale = parts[0] * variance.map([](double value) { return 1 / std::sqrt(value); });
  return Affine{node.input(0), 1 - node.input(0)->rank(), scale, parts[1] + parts[2] * scale * -1};
}

std::optional<Affine> from_arithmetic(const Node& node) {
  const size_t constant_at = node.input(1)->constant() != nullptr ? 1 : 0;
  const Tensor* tensor = node.input(constant_at)->constant();
  Affine affine{node.input(1 - constant_at)};
  if (tensor == nullptr || tensor->count() == 0 || (node.is(op::Div) && constant_at == 0)) return std::nullopt;
  const Type& type = node.input(constant_at)->type();
  if (!does_not_widen(node.input(constant_at), affine.x)) throw_decline("{} may widen {}", type, affine.x->type());
  if (tensor->count() > 1) {
    const auto varying = std::ranges::find(tensor->shape(), tensor->count());
    if (varying == tensor->shape().end()) throw_decline("{} varies along several axes", type);
    affine.axis = varying - tensor->shape().end();
  }

  const ChannelVector values(tensor->to_doubles());
  if (node.is(op::Mul)) affine.scale = values;
  if (node.is(op::Div)) affine.scale = values.map([](double value) { return 1 / value; });
  if (node.is(op::Add) || node.is(op::Sub)) affine.shift = values;
  if (node.is(op::Sub) && constant_at == 0) affine.scale = -1;
  if (node.is(op::Sub) && constant_at == 1) affine.shift = values * -1;
  // Adding and subtracting a huge number is a way to round, and adding one is a way to mask.
  if (affine.shift.largest_magnitude() > 1 / std::sqrt(epsilon_of(type.dtype)))
    throw_decline("the shift is very large");
  return affine;
}

}  // namespace

bool ChannelVector::is_all(double value) const { return std::ranges::count(values_, value) == size(); }

double ChannelVector::largest_magnitude() const {
  double largest = 0;
  for (const double value : values_) largest = std::isnan(value) ? INFINITY : std::max(largest, std::fabs(value));
  return largest;
}

double ChannelVector::smallest_magnitude() const {
  double smallest = INFINITY;
  for (const double value : values_) smallest = value == 0 ? smallest : std::min(smallest, std::fabs(value));
  return std::isinf(smallest) ? 1 : smallest;
}

double ChannelVector::root_mean_square() const {
  double squares = 0;
  for (const double value : values_) squares += value * value;
  return std::sqrt(squares / static_cast<double>(size()));
}

ChannelVector ChannelVector::map(double (*function)(double)) const {
  ChannelVector result = *this;
  std::ranges::transform(values_, result.values_.begin(), function);
  return result;
}

Tensor ChannelVector::to_tensor(DType dtype, const Ints& shape) const {
  const Tensor tensor =
      size() == 1 ? Tensor::filled(dtype, shape, values_[0]) : Tensor::of_doubles(dtype, shape, values_);
  if (!is_finite(tensor)) throw_decline("the combined constant is not finite in {}", dtype);
  return tensor;
}

ChannelVector operator+(const ChannelVector& a, const ChannelVector& b) { return combined(a, b, std::plus<>()); }

ChannelVector operator*(const ChannelVector& a, const ChannelVector& b) { return combined(a, b, std::multiplies<>()); }

Affine Affine::then(const Affine& next) const {
  if (axis && next.axis && axis != next.axis) throw_decline("the constants vary along different axes");
  return {x, axis ? axis : next.axis, scale * next.scale, shift * next.scale + next.shift};
}

std::optional<Affine> as_affine(const Node* node) {
  if (node == nullptr || !is_float(node->output()->dtype())) return std::nullopt;
  std::optional<Affine> affine;
  if (node->is(op::Neg)) affine = Affine{.x = node->input(0), .scale = -1};
  if (node->is(op::BatchNormalization)) affine = from_batch_norm(*node);
  if (is_one_of(*node, {&op::Mul, &op::Div, &op::Add, &op::Sub})) affine = from_arithmetic(*node);
  // Within these bounds no product with an ordinary f32 weight overflows. Dead channels have tiny scales, so only the
  // largest must be of ordinary size.
  constexpr double kWidestScale = 1e12;
  const double largest = affine ? affine->scale.largest_magnitude() : 1;
  if (largest > kWidestScale || largest < 1 / kWidestScale) throw_decline("the scale is extreme, or not finite");
  return affine;
}

Value* add_scale_and_shift(Builder& builder, const Affine& affine) {
  const auto operand = [&](const ChannelVector& values) {
    Ints shape(values.size() == 1 ? 0 : -affine.axis.value(), 1);
    if (!shape.empty()) shape.front() = values.size();
    return builder.constant(values.to_tensor(affine.x->dtype(), shape));
  };
  Value* scaled = affine.scale.is_all(1) ? affine.x : builder.add(op::Mul, {affine.x, operand(affine.scale)});
  return affine.shift.is_all(0) ? scaled : builder.add(op::Add, {scaled, operand(affine.shift)});
}

}  // namespace cleave
