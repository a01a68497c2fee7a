#include "rules/attention/heads.h"

#include <cmath>

#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "analysis/view.h"
#include "ops/attention.h"

namespace cleave {
namespace {

// Exporters need a handful. The limit keeps a long chain of reshapes from taking quadratic time.
constexpr size_t kMostSteps = 12;
const Ints kSwapHeadsAndTokens{0, 2, 1, 3};
const Ints kTokensFirst{2, 0, 1, 3};

struct Ancestor {
  Value* value;
  double scale;
};

// The operand, and then each value that it is a rearranged or scaled copy of.
std::vector<Ancestor> ancestors_of(Value* operand, bool passes_scales) {
  std::vector<Ancestor> chain{{operand, 1}};
  while (chain.size() < kMostSteps) {
    const auto [value, scale] = chain.back();
    if (const auto scaled = passes_scales ? as_scaled(value) : std::nullopt) {
      chain.push_back({scaled->operand, scale * scaled->factor});
    } else if (value->producer() != nullptr && moves_elements(*value->producer())) {
      chain.push_back({value->producer()->input(0), scale});
    } else {
      break;
    }
  }
  return chain;
}

// The chain's first value as a view of its last.
std::optional<View> view_along(std::span<const Ancestor> chain) {
  std::optional<View> view(chain.back().value->shape());
  for (size_t i = chain.size() - 1; view && i-- > 0;) {
    const Node& step = *chain[i].value->producer();
    if (moves_elements(step)) view = view->through(step);
  }
  return view;
}

std::optional<Heads> as_heads(Builder& builder, std::span<const Ancestor> chain, const HeadSearch& search) {
  std::optional<View> view = view_along(chain);
  if (view) view = view->reshaped(search.shape);
  if (!view) return std::nullopt;
  view = view->transposed(search.perm);
  const Shape shape = pick(search.shape, search.perm);
  int64_t heads = shape[1].value();
  if (search.passes_repeats) {
    heads /= view->repeats(1);
    view = view->without_repeats(1);
  }

  Value* tensor = nullptr;
  if (view->transposed(kSwapHeadsAndTokens).is_dense()) {
    tensor = add_reshape(builder, chain.back().value, {shape[0], shape[2], heads * shape[3]});
  }
  if (tensor == nullptr && view->is_dense()) {
    tensor = add_reshape(builder, chain.back().value, {shape[0], heads, shape[2], shape[3]});
  }
  if (tensor == nullptr && view->transposed(kTokensFirst).is_dense()) {
    tensor = add_reshape(builder, chain.back().value, {shape[2], shape[0], heads * shape[3]});
    if (tensor != nullptr) tensor = builder.add(op::Transpose, {tensor}, {{attr::kPerm, Ints{1, 0, 2}}});
  }
  return tensor != nullptr ? std::optional(Heads{tensor, heads, chain.back().scale}) : std::nullopt;
}

}  // namespace

std::optional<Scaled> as_scaled(Value* value) {
  m::Any operand;
  m::Scalar number;
  const bool multiplies = Patch::match_shared(value, m::Mul(operand, number));
  if (!multiplies && !Patch::match_shared(value, m::Div(operand, number))) return std::nullopt;
  if (!std::isnormal(number.value()) || !operand->has_shape()) return std::nullopt;
  return Scaled{operand, multiplies ? number.value() : 1 / number.value()};
}

Heads find_heads(Builder& builder, Value* operand, const HeadSearch& search) {
  const std::vector<Ancestor> chain = ancestors_of(operand, search.passes_scales);
  for (size_t length = chain.size(); length > 0; --length) {
    if (const auto heads = as_heads(builder, std::span(chain).first(length), search)) return *heads;
  }
  // It really is stored in another order, as keys that a convolution gives are.
  Value* tensor = add_reshape(builder, operand, search.shape);
  if (tensor == nullptr) throw_decline("{} cannot be seen as {}", operand->type(), to_string(search.shape));
  tensor = builder.add(op::Transpose, {tensor}, {{attr::kPerm, search.perm}});
  return {tensor, tensor->dim(1).value()};
}

Ints stored_axis_order(Value* value) {
  const std::vector<Ancestor> chain = ancestors_of(value, /*passes_scales=*/false);
  for (size_t length = chain.size(); length > 1; --length) {
    if (const auto view = view_along(std::span(chain).first(length))) return view->axes_in_source_order();
  }
  return iota(0, value->rank());
}

int64_t heads_merged_into_batch(Value* operand) {
  const std::vector<Ancestor> chain = ancestors_of(operand, /*passes_scales=*/true);
  for (size_t length = chain.size(); length > 1; --length) {
    const auto view = view_along(std::span(chain).first(length));
    if (!view || view->is_dense()) continue;
    // With a fixed batch of 1, the axis has no other part than the heads.
    return view->innermost_part(0).value_or(operand->dim(0)).constant().value_or(1);
  }
  return 1;
}

Outcome replace_by_heads(Patch& patch, Value* old_value, Value* result, int64_t heads) {
  const int64_t size = head_size_of(*result, heads);
  const Shape& shape = old_value->shape();
  const auto batch = exact_div(product(std::span(shape).first(shape.size() - 2)), heads);
  if (!batch) return decline("{} does not hold {} heads", old_value->type(), heads);
  const Shape tokens_first{*batch, old_value->dim(-2), heads, size};

  Values dense;
  std::optional<View> view = View(tokens_first).transposed(kSwapHeadsAndTokens).reshaped(shape);
  Value* value = old_value;
  for (size_t step = 0; view && step < kMostSteps; ++step) {
    if (view->is_dense()) dense.push_back(value);
    const Node* reader = sole_reader(value);
    if (reader == nullptr || reader->input(0) != value) break;
    view = view->through(*reader);
    value = reader->output();
  }
  for (size_t i = dense.size(); i-- > 0;) {
    if (Value* same = add_reshape(patch, result, dense[i]->shape(), dense[i]->producer()))
      return patch.replace(dense[i], same);
  }
  Value* heads_first = add_heads_first(patch, result, heads);
  Value* same = shape.size() == 4 ? heads_first : add_reshape(patch, heads_first, shape);
  return same != nullptr ? patch.replace(old_value, same)
                         : decline("the result cannot be seen as {}", old_value->type());
}

}  // namespace cleave
