#include "ops/stored/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ops/expr/tensors.h"

namespace cleave {
namespace {

using abi::Function;

const OpDef& operator_of(Function function) { return standard_op(abi::spec_of(function).op); }

std::optional<abi::Operation> as_clip(const Node& clip) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const auto low = clip.input(1) != nullptr ? single_element(clip.input(1)) : -kLargest;
  const auto high = clip.input(2) != nullptr ? single_element(clip.input(2)) : kLargest;
  if (!low || !high || std::isnan(*low) || std::isnan(*high)) return std::nullopt;
  return abi::Operation{Function::kClip, static_cast<float>(*low), static_cast<float>(*high)};
}

}  // namespace

std::vector<const OpDef*> function_operators(bool only_activations) {
  std::vector<const OpDef*> operators;
  for (const abi::FunctionSpec& spec : abi::kFunctions) {
    if (spec.function == Function::kIdentity || abi::is_reduction(spec.function)) continue;
    const bool is_wanted = !only_activations || !spec.activation.empty();
    const OpDef* op = &operator_of(spec.function);
    if (is_wanted && std::ranges::count(operators, op) == 0) operators.push_back(op);
  }
  return operators;
}

std::optional<abi::Operation> as_operation(const Node& node) {
  if (node.is(op::Clip)) return as_clip(node);
  if (node.is(op::Gelu))
    return abi::Operation{node.get(attr::kApproximate) == "tanh" ? Function::kGeluTanh : Function::kGelu};
  for (const abi::FunctionSpec& spec : abi::kFunctions) {
    if (spec.op != node.op().name || !node.is(operator_of(spec.function))) continue;
    if (spec.function == Function::kIdentity || abi::is_reduction(spec.function)) return std::nullopt;
    if (std::ssize(node.inputs()) != spec.arguments) return std::nullopt;
    const abi::Operation plain{spec.function};
    return abi::Operation{spec.function, node.get_or(attr::kAlpha, plain.alpha), node.get_or(attr::kBeta, plain.beta)};
  }
  return std::nullopt;
}

bool is_step(const Node& node) {
  // Only a Pow's exponent can be of another type.
  const auto is_readable = [](const Value* input) {
    return input == nullptr || input->dtype() == DType::kF32 || single_element(input).has_value();
  };
  return node.output()->dtype() == DType::kF32 && std::ranges::all_of(node.inputs(), is_readable) &&
         as_operation(node).has_value();
}

std::optional<abi::Operation> as_activation(const Node& node) {
  const std::optional<abi::Operation> operation = as_operation(node);
  return operation && !abi::spec_of(operation->function).activation.empty() ? operation : std::nullopt;
}

bool has_activation(const Node& node) { return node.get(abi::kActivation.name) != abi::kActivation.name.fallback; }

bool has_program(const Node& node) { return node.get(abi::kActivation.name) == abi::epilogue::kIsProgram; }

abi::Operation activation_of(const Node& node, const abi::ActivationKeys& keys) {
  const abi::FunctionSpec* spec = abi::find_activation(node.get(keys.name));
  if (spec == nullptr) fail("{} is \"{}\"", keys.name.name, node.get(keys.name));
  return {spec->function, node.get(keys.alpha), node.get(keys.beta)};
}

Attributes activation_attributes(const abi::Operation& activation, const abi::ActivationKeys& keys) {
  return {{keys.name, std::string(abi::spec_of(activation.function).activation)},
          {keys.alpha, activation.alpha},
          {keys.beta, activation.beta}};
}

abi::Program stored_program(const Node& node, const abi::Setting<abi::Integers>& codes,
                            const abi::Setting<abi::Reals>& parameters) {
  const auto program = abi::decode({node.get_or(codes, {}), node.get_or(parameters, {})});
  if (!program) fail("its program is damaged");
  return *program;
}

abi::Program program_of(const Node& node) {
  if (has_program(node)) return stored_program(node);
  return has_activation(node) ? abi::Program{{activation_of(node)}} : abi::Program{};
}

Attributes program_attributes(const abi::Program& program) {
  const abi::StoredProgram stored = abi::encode(program);
  return activation_attributes({}).with({{abi::kActivation.name, std::string(abi::epilogue::kIsProgram)},
                                         {abi::epilogue::kProgram, stored.codes},
                                         {abi::epilogue::kProgramParameters, stored.parameters}});
}

Expr apply_operation(const abi::Operation& operation, Expr first, Expr second) {
  const auto [function, alpha, beta] = operation;
  const OpDef& op = operator_of(function);
  if (function == Function::kIdentity) return first;
  if (function == Function::kClip) return clip(first, alpha, beta);
  if (function == Function::kGeluTanh) return emit(first.builder(), op, {first}, {{attr::kApproximate, "tanh"}});
  if (abi::spec_of(function).arguments == 2) return apply(op, first, second);
  Attributes parameters;
  if (op.attributes.declares(attr::kAlpha.name)) parameters.set({attr::kAlpha, alpha});
  if (op.attributes.declares(attr::kBeta.name)) parameters.set({attr::kBeta, beta});
  return emit(first.builder(), op, {first}, parameters);
}

Expr apply_steps(const abi::Program& steps, Exprs values, const Ints& axes) {
  Builder& builder = values.front().builder();
  Expr result = values.front();
  values.resize(abi::kFirstStep);
  for (const abi::Step& step : steps) {
    const auto argument = [&](int64_t value) {
      if (value == abi::kAlpha) return scalar(builder, DType::kF32, step.operation.alpha);
      if (values[value] == nullptr) fail("its program reads value {}, which is missing", value);
      return values[value];
    };
    if (!step.reduces()) {
      result =
          apply_operation(step.operation, argument(step.first), step.is_binary() ? argument(step.second) : nullptr);
    } else if (!axes.empty()) {
      result = reduce(operator_of(step.operation.function), argument(step.first), axes, /*keeps_axes=*/true);
    } else {
      fail("its program has a reduction, and there are no axes");
    }
    values.push_back(result);
  }
  return result;
}

Expr apply_program(const Node& node, Expr sum) {
  Exprs values{sum};
  for (const abi::Port& operand : abi::epilogue::kOperands) values.emplace_back(sum.builder(), node.input(operand));
  return apply_steps(program_of(node), values);
}

Expr apply_epilogue(const Node& node, Expr sum) {
  return apply_program(node, plus_input(plus_input(sum, node, abi::epilogue::kBias), node, abi::epilogue::kResidual));
}

Expr plus_input(Expr sum, const Node& node, const abi::Port& port) {
  return node.input(port) != nullptr ? sum + node.input(port) : sum;
}

}  // namespace cleave
