// Einsum: the order of its contractions, and each of them as a matrix product.
#include "ops/einsum.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/reshaping.h"
#include "analysis/view.h"
#include "base/strings.h"
#include "ops/expr/tensors.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"

namespace cleave {
namespace {

// A tensor with a letter for each axis.
struct Factor {
  Value* value;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  Dim size(char letter) const { return value->shape()[letters.find(letter)]; }
};

struct Contraction {
  std::vector<Factor> factors;
  std::string result;
};

template <class Predicate>
std::string letters_where(const std::string& letters, const Predicate& holds) {
  std::string chosen;
  for (const char letter : letters) {
    if (holds(letter) && chosen.find(letter) == std::string::npos) chosen += letter;
  }
  return chosen;
}

Contraction contraction_of(const Node& einsum) {
  const auto equation = equation_of(einsum);
  if (!equation) throw_decline("the rank of an operand is unknown");
  if (einsum.output()->dtype() != DType::kF32) throw_decline("it computes in {}, not f32", einsum.output()->dtype());
  Contraction contraction{.result = equation->result};
  for (size_t i = 0; i < equation->operands.size(); ++i) {
    const std::string& letters = equation->operands[i];
    if (letters_where(letters, [](char) { return true; }) != letters) throw_decline("it takes a diagonal");
    contraction.factors.push_back({einsum.input(i), letters});
  }
  return contraction;
}

// A letter that broadcasts cannot be summed in another place, or be an inner size of a product.
void require_equal_sizes(const std::vector<Factor>& factors, const std::string& result) {
  std::map<char, Dim> sizes;
  for (const Factor& factor : factors) {
    for (const char letter : factor.letters) {
      const Dim size = sizes.try_emplace(letter, factor.size(letter)).first->second;
      if (size != factor.size(letter) && result.find(letter) == std::string::npos) {
        throw_decline("the sizes of '{}' may differ: {} and {}", letter, size, factor.size(letter));
      }
    }
  }
}

// Multiply-adds, with a typical length for each free size.
double cost_of(const Factor& a, const Factor& b) {
  double cost = 1;
  for (const char letter : letters_where(a.letters + b.letters, [](char) { return true; })) {
    const Dim size = (a.has(letter) ? a : b).size(letter).substitute([](Dim) { return Dim(kTypicalSize); });
    cost *= static_cast<double>(size.constant().value_or(kTypicalSize));
  }
  return cost;
}

Factor contract(Builder& builder, const Factor& a, const Factor& b, const std::string& result) {
  const std::string equation = format("{},{}->{}", a.letters, b.letters, result);
  return {builder.add(op::Einsum, {a.value, b.value}, {{attr::kEquation, equation}}), result};
}

// Contracts factors i and j, and puts the result in their place. Returns the cost.
double contract_pair(Builder& builder, Contraction& contraction, size_t i, size_t j) {
  std::vector<Factor>& factors = contraction.factors;
  const Factor a = factors[i];
  const Factor b = factors[j];
  factors.erase(factors.begin() + static_cast<ptrdiff_t>(j));
  factors.erase(factors.begin() + static_cast<ptrdiff_t>(i));
  const std::string needed =
      contraction.result + join(factors, "", [](const Factor& factor) { return factor.letters; });
  const std::string kept =
      letters_where(a.letters + b.letters, [&](char letter) { return needed.find(letter) != std::string::npos; });
  factors.push_back(contract(builder, a, b, factors.empty() ? contraction.result : kept));
  return cost_of(a, b);
}

struct Plan {
  Value* result;
  double cost;
};

// Tries every order. The nodes of those that lose are never read, so the patch drops them.
Plan cheapest_plan(Builder& builder, const Contraction& contraction) {
  if (contraction.factors.size() == 1) return {contraction.factors[0].value, 0};
  Plan best{nullptr, HUGE_VAL};
  for (size_t j = 1; j < contraction.factors.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      Contraction rest = contraction;
      const double cost = contract_pair(builder, rest, i, j);
      const Plan plan = cheapest_plan(builder, rest);
      if (cost + plan.cost < best.cost || best.result == nullptr) best = {plan.result, cost + plan.cost};
    }
  }
  return best;
}

// The inner Einsum's operands in place of its result, with its letters renamed to suit.
Contraction with_inner_spread(Contraction outer, size_t index, const Contraction& inner) {
  std::string used = outer.result + join(outer.factors, "", [](const Factor& factor) { return factor.letters; });
  std::map<char, char> renamed;
  for (size_t axis = 0; axis < inner.result.size(); ++axis)
    renamed[inner.result[axis]] = outer.factors[index].letters[axis];
  outer.factors.erase(outer.factors.begin() + static_cast<ptrdiff_t>(index));
  for (Factor factor : inner.factors) {
    for (char& letter : factor.letters) {
      if (!renamed.contains(letter)) {
        const std::string spare = letters_where("abcdefghijklmnopqrstuvwxyz",
                                                [&](char next) { return used.find(next) == std::string::npos; });
        if (spare.empty()) throw_decline("it has too many axes");
        used += renamed[letter] = spare.front();
      }
      letter = renamed[letter];
    }
    outer.factors.push_back(factor);
  }
  return outer;
}

// Einsum(a, Einsum(b, c))  =>  Einsum(Einsum(a, b), c), where that is much cheaper
Outcome reorder_einsums(const Node& root, Patch& patch) {
  constexpr double kLeastGain = 1.5;
  if (root.inputs().size() != 2) return no_match();
  Outcome outcome = no_match();
  for (size_t index = 0; index < 2; ++index) {
    const Node* before = root.input(index)->produced_by(op::Einsum);
    if (before == nullptr || before->inputs().size() != 2 || !before->output()->has_one_use()) continue;
    const Contraction outer = contraction_of(root);
    const Contraction inner = contraction_of(*before);
    const Contraction whole = with_inner_spread(outer, index, inner);
    require_equal_sizes(whole.factors, whole.result);
    const Plan plan = cheapest_plan(patch, whole);
    const double cost = cost_of(outer.factors[0], outer.factors[1]) + cost_of(inner.factors[0], inner.factors[1]);
    if (kLeastGain * plan.cost < cost) return patch.replace(root, plan.result);
    outcome = decline("no other order is much cheaper");
  }
  return outcome;
}

// Einsum(a, b, c, ...)  =>  one Einsum for each pair, in the cheapest order
Outcome split_einsum(const Node& root, Patch& patch) {
  constexpr size_t kMostOperands = 5;
  if (root.inputs().size() < 3) return no_match();
  if (root.inputs().size() > kMostOperands) return decline("it has more than {} operands", kMostOperands);
  const Contraction contraction = contraction_of(root);
  require_equal_sizes(contraction.factors, contraction.result);
  return patch.replace(root, cheapest_plan(patch, contraction).result);
}

Value* add_in_order(Builder& builder, const Factor& factor, const std::string& order) {
  Ints perm;
  for (const char letter : order) perm.push_back(static_cast<int64_t>(factor.letters.find(letter)));
  return transpose({builder, factor.value}, perm);
}

// Sums over the letters that occur nowhere in `needed`.
Factor add_sum_of_unneeded(Builder& builder, const Factor& factor, const std::string& needed) {
  const std::string kept =
      letters_where(factor.letters, [&](char letter) { return needed.find(letter) != std::string::npos; });
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(factor.letters); ++axis) {
    if (kept.find(factor.letters[axis]) == std::string::npos) axes.push_back(axis);
  }
  return {reduce(op::ReduceSum, {builder, factor.value}, axes, /*keeps_axes=*/false), kept};
}

// One axis of a product's operand or result: the product of some letters' sizes in a factor.
struct Group {
  const Factor* factor;
  std::string letters;
};

Value* add_grouped(Builder& builder, Value* tensor, const std::vector<Group>& groups) {
  Shape shape;
  for (const Group& group : groups) {
    Dim& size = shape.emplace_back(1);
    for (const char letter : group.letters) size = size * group.factor->size(letter);
  }
  if (Value* reshaped = add_reshape(builder, tensor, shape)) return reshaped;
  Values sizes;
  for (const Group& group : groups) {
    Ints axes;
    for (const char letter : group.letters) axes.push_back(static_cast<int64_t>(group.factor->letters.find(letter)));
    Value* factors = builder.add(op::Gather, {builder.add(op::Shape, {group.factor->value}), builder.ints(axes)});
    sizes.push_back(axes.empty() ? builder.ints({1}) : builder.add(op::ReduceProd, {factors}));
  }
  return builder.add(op::Reshape, {tensor, builder.add(op::Concat, sizes, {{attr::kAxis, 0}})},
                     {{attr::kAllowzero, true}});
}

std::vector<Group> each_alone(const Factor& factor, const std::string& letters) {
  std::vector<Group> groups;
  for (const char letter : letters) groups.push_back({&factor, std::string(1, letter)});
  return groups;
}

std::string stored_letters(const Factor& factor) {
  std::string letters;
  for (const int64_t axis : stored_axis_order(factor.value)) letters += factor.letters[axis];
  return letters;
}

// Within each group the letters keep the order in which they are stored, so that the transposes cancel where they can.
// [batch..., rows, inner] @ [batch..., inner, columns]
Factor add_product(Builder& builder, const Factor& a, const Factor& b, const std::string& result) {
  const std::string left_order = stored_letters(a);
  const std::string right_order = stored_letters(b);
  const std::string& larger = cost_of(a, a) >= cost_of(b, b) ? left_order : right_order;
  const std::string batch = letters_where(
      larger, [&](char letter) { return a.has(letter) && b.has(letter) && result.find(letter) != std::string::npos; });
  const std::string inner =
      letters_where(larger, [&](char letter) { return result.find(letter) == std::string::npos; });
  const std::string rows = letters_where(left_order, [&](char letter) { return !b.has(letter); });
  const std::string columns = letters_where(right_order, [&](char letter) { return !a.has(letter); });
  const auto matrices = [&](const Factor& factor, const std::string& first, const std::string& second) {
    std::vector<Group> groups = each_alone(factor, batch);
    groups.insert(groups.end(), {{&factor, first}, {&factor, second}});
    return add_grouped(builder, add_in_order(builder, factor, batch + first + second), groups);
  };
  Value* left = matrices(a, rows, inner);
  const Factor product{builder.add(op::MatMul, {left, matrices(b, inner, columns)}), batch + "__"};
  std::vector<Group> groups = each_alone(product, batch);
  std::ranges::copy(each_alone(a, rows), std::back_inserter(groups));
  std::ranges::copy(each_alone(b, columns), std::back_inserter(groups));
  return {add_grouped(builder, product.value, groups), batch + rows + columns};
}

// Einsum(a, b)  =>  Transpose(Reshape(Reshape(Transpose(a)) @ Reshape(Transpose(b))))
Outcome einsum_to_matmul(const Node& root, Patch& patch) {
  if (root.inputs().size() > 2) return no_match();
  const auto [factors, result] = contraction_of(root);
  if (factors.size() == 1)
    return patch.replace(root, add_in_order(patch, add_sum_of_unneeded(patch, factors[0], result), result));
  require_equal_sizes(factors, result);
  Factor a = add_sum_of_unneeded(patch, factors[0], result + factors[1].letters);
  Factor b = add_sum_of_unneeded(patch, factors[1], result + factors[0].letters);
  // Weights go on the right. Otherwise the larger operand goes on the side where its fastest axis stays the last.
  if (cost_of(a, a) < cost_of(b, b)) std::swap(a, b);
  const bool ends_in_columns = !a.letters.empty() && !b.has(stored_letters(a).back());
  if (b.value->constant() == nullptr && (a.value->constant() != nullptr || ends_in_columns)) std::swap(a, b);
  return patch.replace(root, add_in_order(patch, add_product(patch, a, b, result), result));
}

}  // namespace

Rules einsum_order_rules() {
  return {
      {"reorder-einsums", "a chain of Einsums is contracted in the cheapest order", {&op::Einsum}, reorder_einsums}};
}

Rules einsum_product_rules() {
  return {{"split-einsum", "an Einsum of many operands is contracted pair by pair", {&op::Einsum}, split_einsum},
          {"einsum-to-matmul", "an Einsum is a matrix product between transposes", {&op::Einsum}, einsum_to_matmul}};
}

}  // namespace cleave
