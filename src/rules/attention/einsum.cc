// Einsum: the order of its contractions, and each of them as a matrix product.
#include "ops/einsum.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/reshaping.h"
#include "analysis/view.h"
#include "base/strings.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"

namespace cleave {
namespace {

// A tensor with a letter for each axis.
struct Term {
  Value* value;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  Dim size(char letter) const { return value->shape()[letters.find(letter)]; }
};

struct Contraction {
  std::vector<Term> terms;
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
    contraction.terms.push_back({einsum.input(i), letters});
  }
  return contraction;
}

// A letter that broadcasts cannot be summed in another place, or be an inner size of a product.
void require_equal_sizes(const std::vector<Term>& terms, const std::string& result) {
  std::map<char, Dim> sizes;
  for (const Term& term : terms) {
    for (const char letter : term.letters) {
      const Dim size = sizes.try_emplace(letter, term.size(letter)).first->second;
      if (size != term.size(letter) && result.find(letter) == std::string::npos) {
        throw_decline("the sizes of '{}' may differ: {} and {}", letter, size, term.size(letter));
      }
    }
  }
}

// Multiply-adds, with a typical length for each free size.
double cost_of(const Term& a, const Term& b) {
  double cost = 1;
  for (const char letter : letters_where(a.letters + b.letters, [](char) { return true; })) {
    const Dim size = (a.has(letter) ? a : b).size(letter).substitute([](Dim) { return Dim(kTypicalSize); });
    cost *= static_cast<double>(size.constant().value_or(kTypicalSize));
  }
  return cost;
}

Term contract(Builder& builder, const Term& a, const Term& b, const std::string& result) {
  const std::string equation = format("{},{}->{}", a.letters, b.letters, result);
  return {builder.add(op::Einsum, {a.value, b.value}, {{attr::kEquation, equation}}), result};
}

// Contracts terms i and j, and puts the result in their place. Returns the cost.
double contract_pair(Builder& builder, Contraction& contraction, size_t i, size_t j) {
  std::vector<Term>& terms = contraction.terms;
  const Term a = terms[i];
  const Term b = terms[j];
  terms.erase(terms.begin() + static_cast<ptrdiff_t>(j));
  terms.erase(terms.begin() + static_cast<ptrdiff_t>(i));
  const std::string needed = contraction.result + join(terms, "", [](const Term& term) { return term.letters; });
  const std::string kept =
      letters_where(a.letters + b.letters, [&](char letter) { return needed.find(letter) != std::string::npos; });
  terms.push_back(contract(builder, a, b, terms.empty() ? contraction.result : kept));
  return cost_of(a, b);
}

struct Plan {
  Value* result;
  double cost;
};

// Tries every order. The nodes of those that lose are never read, so the patch drops them.
Plan cheapest_plan(Builder& builder, const Contraction& contraction) {
  if (contraction.terms.size() == 1) return {contraction.terms[0].value, 0};
  Plan best{nullptr, HUGE_VAL};
  for (size_t j = 1; j < contraction.terms.size(); ++j) {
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
  std::string used = outer.result + join(outer.terms, "", [](const Term& term) { return term.letters; });
  std::map<char, char> renamed;
  for (size_t axis = 0; axis < inner.result.size(); ++axis)
    renamed[inner.result[axis]] = outer.terms[index].letters[axis];
  outer.terms.erase(outer.terms.begin() + static_cast<ptrdiff_t>(index));
  for (Term term : inner.terms) {
    for (char& letter : term.letters) {
      if (!renamed.contains(letter)) {
        const std::string spare = letters_where("abcdefghijklmnopqrstuvwxyz",
                                                [&](char next) { return used.find(next) == std::string::npos; });
        if (spare.empty()) throw_decline("it has too many axes");
        used += renamed[letter] = spare.front();
      }
      letter = renamed[letter];
    }
    outer.terms.push_back(term);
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
    require_equal_sizes(whole.terms, whole.result);
    const Plan plan = cheapest_plan(patch, whole);
    const double cost = cost_of(outer.terms[0], outer.terms[1]) + cost_of(inner.terms[0], inner.terms[1]);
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
  require_equal_sizes(contraction.terms, contraction.result);
  return patch.replace(root, cheapest_plan(patch, contraction).result);
}

Value* add_in_order(Builder& builder, const Term& term, const std::string& order) {
  Ints perm;
  for (const char letter : order) perm.push_back(static_cast<int64_t>(term.letters.find(letter)));
  return std::ranges::is_sorted(perm) ? term.value : builder.add(op::Transpose, {term.value}, {{attr::kPerm, perm}});
}

// Sums over the letters that occur nowhere in `needed`.
Term add_sum_of_unneeded(Builder& builder, const Term& term, const std::string& needed) {
  const std::string kept =
      letters_where(term.letters, [&](char letter) { return needed.find(letter) != std::string::npos; });
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(term.letters); ++axis) {
    if (kept.find(term.letters[axis]) == std::string::npos) axes.push_back(axis);
  }
  if (axes.empty()) return term;
  return {builder.add(op::ReduceSum, {term.value, builder.ints(axes)}, {{attr::kKeepdims, false}}), kept};
}

// One axis of a product's operand or result: the product of some letters' sizes in a term.
struct Group {
  const Term* term;
  std::string letters;
};

Value* add_grouped(Builder& builder, Value* tensor, const std::vector<Group>& groups) {
  Shape shape;
  for (const Group& group : groups) {
    Dim& size = shape.emplace_back(1);
    for (const char letter : group.letters) size = size * group.term->size(letter);
  }
  if (Value* reshaped = add_reshape(builder, tensor, shape)) return reshaped;
  Values sizes;
  for (const Group& group : groups) {
    Ints axes;
    for (const char letter : group.letters) axes.push_back(static_cast<int64_t>(group.term->letters.find(letter)));
    Value* factors = builder.add(op::Gather, {builder.add(op::Shape, {group.term->value}), builder.ints(axes)});
    sizes.push_back(axes.empty() ? builder.ints({1}) : builder.add(op::ReduceProd, {factors}));
  }
  return builder.add(op::Reshape, {tensor, builder.add(op::Concat, sizes, {{attr::kAxis, 0}})},
                     {{attr::kAllowzero, true}});
}

std::vector<Group> each_alone(const Term& term, const std::string& letters) {
  std::vector<Group> groups;
  for (const char letter : letters) groups.push_back({&term, std::string(1, letter)});
  return groups;
}

std::string stored_letters(const Term& term) {
  std::string letters;
  for (const int64_t axis : stored_axis_order(term.value)) letters += term.letters[axis];
  return letters;
}

// Within each group the letters keep the order in which they are stored, so that the transposes cancel where they can.
// [batch..., rows, inner] @ [batch..., inner, columns]
Term add_product(Builder& builder, const Term& a, const Term& b, const std::string& result) {
  const std::string left_order = stored_letters(a);
  const std::string right_order = stored_letters(b);
  const std::string& larger = cost_of(a, a) >= cost_of(b, b) ? left_order : right_order;
  const std::string batch = letters_where(
      larger, [&](char letter) { return a.has(letter) && b.has(letter) && result.find(letter) != std::string::npos; });
  const std::string inner =
      letters_where(larger, [&](char letter) { return result.find(letter) == std::string::npos; });
  const std::string rows = letters_where(left_order, [&](char letter) { return !b.has(letter); });
  const std::string columns = letters_where(right_order, [&](char letter) { return !a.has(letter); });
  const auto matrices = [&](const Term& term, const std::string& first, const std::string& second) {
    std::vector<Group> groups = each_alone(term, batch);
    groups.insert(groups.end(), {{&term, first}, {&term, second}});
    return add_grouped(builder, add_in_order(builder, term, batch + first + second), groups);
  };
  Value* left = matrices(a, rows, inner);
  const Term product{builder.add(op::MatMul, {left, matrices(b, inner, columns)}), batch + "__"};
  std::vector<Group> groups = each_alone(product, batch);
  std::ranges::copy(each_alone(a, rows), std::back_inserter(groups));
  std::ranges::copy(each_alone(b, columns), std::back_inserter(groups));
  return {add_grouped(builder, product.value, groups), batch + rows + columns};
}

// Einsum(a, b)  =>  Transpose(Reshape(Reshape(Transpose(a)) @ Reshape(Transpose(b))))
Outcome einsum_to_matmul(const Node& root, Patch& patch) {
  if (root.inputs().size() > 2) return no_match();
  const auto [terms, result] = contraction_of(root);
  if (terms.size() == 1)
    return patch.replace(root, add_in_order(patch, add_sum_of_unneeded(patch, terms[0], result), result));
  require_equal_sizes(terms, result);
  Term a = add_sum_of_unneeded(patch, terms[0], result + terms[1].letters);
  Term b = add_sum_of_unneeded(patch, terms[1], result + terms[0].letters);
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
