// Packs the projections of queries, keys and values that read one tensor into one product.
#include "rules/attention/projections.h"

#include <algorithm>

#include "analysis/view.h"
#include "ops/attention.h"
#include "ops/quantised.h"
#include "rules/attention/attention.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Quantised products must also round their input alike.
bool read_the_same(const Projection& a, const Projection& b) {
  const Node& first = *a.product->producer();
  const Node& second = *b.product->producer();
  return a.input == b.input && first.is(second.op()) && first.attributes() == second.attributes();
}

// Looks back through what lies between a projection and attention: a rotation, a rearrangement, joining a cache.
std::optional<Projection> projection_behind(Value* value) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps && value->producer() != nullptr; ++step) {
    const Node& node = *value->producer();
    if (!node.is(op::Rotary) && !node.is(op::Concat) && !moves_elements(node)) return as_projection(value);
    value = node.is(op::Concat) ? node.inputs().back() : node.input(0);
  }
  return std::nullopt;
}

// x @ A + a, x @ B + b, ...  =>  Split(x @ [A B ...] + [a b ...])
Outcome pack_projections(const Node& root, Patch& patch) {
  const auto key = projection_behind(root.input(kKey));
  if (!key) return no_match();
  std::vector<Projection> group;
  for (const AttentionInput input : {kQuery, kKey, kValue}) {
    const auto found = projection_behind(root.input(input));
    const bool is_new = found && std::ranges::count(group, found->result, &Projection::result) == 0;
    if (is_new && read_the_same(*found, *key)) group.push_back(*found);
  }
  if (group.size() < 2) return no_match();

  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  std::vector<Tensor> scales;
  Ints widths;
  for (const Projection& projection : group) {
    patch.consume(*projection.product->producer());
    weights.push_back(projection.weights);
    widths.push_back(projection.weights.shape()[1]);
    biases.push_back(projection.bias.value_or(Tensor::filled(projection.product->dtype(), {widths.back()}, 0)));
    if (const Value* by_channel = projection.product->producer()->input(kQuantisedScales))
      scales.push_back(*by_channel->constant());
    // A weight that is also read elsewhere would be stored twice.
    if (!projection.weights.is_small() && !projection.product->producer()->input(1)->has_one_use()) {
      return decline("the weights of {} are shared", projection.product->producer()->describe());
    }
  }
  const Values operands{key->input, patch.constant(concatenated(weights, 1)), nullptr,
                        scales.empty() ? nullptr : patch.constant(concatenated(scales, 0))};
  Value* packed = patch.add_like(*key->product->producer(), operands).output();
  if (std::ranges::any_of(group, [](const Projection& projection) { return projection.bias.has_value(); })) {
    packed = patch.add(op::Add, {packed, patch.constant(concatenated(biases, 0))});
  }
  const Node& split = patch.add_node({op::Split, {packed, patch.ints(widths)}, {{attr::kAxis, -1}}, group.size()});
  for (size_t i = 0; i < group.size(); ++i) patch.replace(group[i].result, split.output(i));
  return {Outcome::kRewritten};
}

}  // namespace

std::optional<Projection> as_projection(Value* value) {
  m::Any sum;
  m::Constant bias;
  const bool has_bias = Patch::match_shared(value, m::Add(sum, bias));
  const Node* product = (has_bias ? static_cast<Value*>(sum) : value)->producer();
  if (product == nullptr) return std::nullopt;
  const bool is_quantised = product->is(op::QuantisedMatMul) && product->input(kQuantisedBias) == nullptr &&
                            product->input(kQuantisedScales)->constant() != nullptr;
  if (!product->is(op::MatMul) && !is_quantised) return std::nullopt;
  Value* input = product->input(0);
  const Tensor* weights = product->input(1)->constant();
  if (weights == nullptr || weights->rank() != 2 || !input->has_shape()) return std::nullopt;
  if (has_bias && (bias->shape() != Shape{weights->shape()[1]} || !product->output()->has_one_use()))
    return std::nullopt;
  return Projection{input, product->output(), value, *weights, has_bias ? std::optional(bias.tensor()) : std::nullopt};
}

Rule pack_projections_rule() {
  // A projection without a bias may gain one of zeros.
  return {"pack-projections",        "the projections of queries, keys and values from one tensor are one product",
          {&op::ScaledAttention},    pack_projections,
          RuleKind::kSimplification, /*may_grow_file=*/true};
}

}  // namespace cleave
