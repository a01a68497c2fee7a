// Operators that map each element of one tensor.
#include "ops/inference.h"

namespace cleave {
namespace {

OpDef unary(std::string_view name, AttributeSchema attributes = {}, uint32_t traits = 0,
            Types (*infer)(const Node&) = infer_like_input) {
  return {.name = name,
          .min_inputs = 1,
          .max_inputs = 1,
          .traits = kElementwise | traits,
          .attributes = std::move(attributes),
          .infer = infer};
}

template <class Map>
Types map_contents(const Node& node, DType dtype, const Map& map) {
  const Type& input = node.input(0)->type();
  const Type type{dtype, input.shape};
  if (!input.contents) return {type};
  std::vector<Dim> contents;
  for (const Dim element : *input.contents) {
    const std::optional<Dim> mapped = map(element);
    if (!mapped) return {type};
    contents.push_back(*mapped);
  }
  return {with_contents(type, contents)};
}

Types infer_identity(const Node& node) { return {node.input(0)->type()}; }

Types infer_neg(const Node& node) {
  return map_contents(node, node.input(0)->dtype(), [](Dim x) { return -x; });
}

Types infer_abs(const Node& node) {
  return map_contents(node, node.input(0)->dtype(), [](Dim x) { return max(x, -x); });
}

Types infer_not(const Node& node) {
  return map_contents(node, DType::kBool, [](Dim x) { return 1 - x; });
}

Types infer_predicate(const Node& node) { return {Type{DType::kBool, node.input(0)->type().shape}}; }

Types cast_to(const Node& node, DType dtype) {
  return map_contents(node, dtype, [&](Dim x) -> std::optional<Dim> {
    if (dtype != DType::kBool) return x;
    if (x == 0) return 0;
    return provably_different(x, 0) ? std::optional<Dim>(1) : std::nullopt;
  });
}

Types infer_cast(const Node& node) { return cast_to(node, node.get(attr::kTo)); }

Types infer_cast_like(const Node& node) { return cast_to(node, node.input(1)->dtype()); }

Values decompose_cast_like(const Node& node, Builder& builder) {
  if (node.input(1)->dtype() == DType::kUnknown) return {};
  return {builder.add(op::Cast, {node.input(0)}, node.attributes().with({{attr::kTo, node.input(1)->dtype()}}))};
}

Values decompose_clip(const Node& node, Builder& builder) {
  Value* y = node.input(0);
  if (node.input(1) != nullptr) y = builder.add(op::Max, {y, node.input(1)});
  if (node.input(2) != nullptr) y = builder.add(op::Min, {y, node.input(2)});
  return {y};
}

Types infer_dropout(const Node& node) { return {infer_like_input(node)[0], infer_predicate(node)[0]}; }

AttributeSchema cast_modes() { return {{attr::kSaturate, true}, {attr::kRoundMode, "up"}}; }

}  // namespace

const OpDef op::Abs = unary("Abs", {}, 0, infer_abs);
const OpDef op::Ceil = unary("Ceil", {}, kDiscontinuous);
const OpDef op::Cos = unary("Cos");
const OpDef op::Elu = unary("Elu", {{attr::kAlpha, 1.0}});
const OpDef op::Erf = unary("Erf");
const OpDef op::Exp = unary("Exp");
const OpDef op::Floor = unary("Floor", {}, kDiscontinuous);
const OpDef op::HardSigmoid = unary("HardSigmoid", {{attr::kAlpha, 0.2}, {attr::kBeta, 0.5}});
const OpDef op::Identity = unary("Identity", {}, 0, infer_identity);
const OpDef op::IsInf =
    unary("IsInf", {{attr::kDetectNegative, true}, {attr::kDetectPositive, true}}, 0, infer_predicate);
const OpDef op::IsNaN = unary("IsNaN", {}, 0, infer_predicate);
const OpDef op::LeakyRelu = unary("LeakyRelu", {{attr::kAlpha, 0.01}});
const OpDef op::Log = unary("Log");
const OpDef op::Neg = unary("Neg", {}, 0, infer_neg);
const OpDef op::Not = unary("Not", {}, 0, infer_not);
const OpDef op::Reciprocal = unary("Reciprocal");
const OpDef op::Relu = unary("Relu");
const OpDef op::Round = unary("Round", {}, kDiscontinuous);
const OpDef op::Selu = unary("Selu", {{attr::kAlpha, 1.6732631921768188}, {attr::kGamma, 1.0507010221481323}});
const OpDef op::Sigmoid = unary("Sigmoid");
const OpDef op::Sign = unary("Sign", {}, kDiscontinuous);
const OpDef op::Sin = unary("Sin");
const OpDef op::Softplus = unary("Softplus");
const OpDef op::Softsign = unary("Softsign");
const OpDef op::Sqrt = unary("Sqrt");
const OpDef op::Tanh = unary("Tanh");
const OpDef op::Cast = unary("Cast", cast_modes().with({required(attr::kTo)}), 0, infer_cast);

const OpDef op::CastLike{.name = "CastLike",
                         .min_inputs = 2,
                         .max_inputs = 2,
                         .attributes = cast_modes(),
                         .infer = infer_cast_like,
                         .decompose = decompose_cast_like};

const OpDef op::Clip{.name = "Clip",
                     .min_inputs = 1,
                     .max_inputs = 3,
                     .traits = kElementwise,
                     .infer = infer_like_input,
                     .decompose = decompose_clip};

// Random only in training mode: ask is_random.
const OpDef op::Dropout{
    .name = "Dropout", .min_inputs = 1, .max_inputs = 3, .attributes = {optional(attr::kSeed)}, .infer = infer_dropout};

}  // namespace cleave
