// Transposes sink towards the outputs, where they meet and cancel. No step leaves more nodes than it found.
#include <algorithm>
#include <unordered_map>

#include "analysis/element_order.h"
#include "analysis/operands.h"
#include "analysis/permuting.h"
#include "analysis/reshaping.h"
#include "ops/expr/tensors.h"
#include "rules/canonical/canonical.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Null unless the node is a Transpose with a known permutation.
const Ints* permutation_of(const Node* node) {
  const bool is_known = node != nullptr && node->is(op::Transpose) && node->has(attr::kPerm);
  return is_known ? &node->get(attr::kPerm) : nullptr;
}

// Transpose(Transpose(x))  =>  Transpose(x), or x
Outcome merge_transposes(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->producer();
  const Ints* first = permutation_of(inner);
  const Ints* second = permutation_of(&root);
  if (first == nullptr || second == nullptr || first->size() != second->size()) return no_match();
  return patch.replace(root, transpose({patch, inner->input(0)}, pick(*first, *second)));
}

// Reshape(Transpose(Reshape(x))) and longer chains, where they move whole axes of x  =>  Transpose(x), reshaped
Outcome merge_rearrangements(const Node& root, Patch& patch) {
  const std::vector<const Node*> chain = rearrangements_before(root.output());
  for (size_t length = chain.size(); length >= 2; --length) {
    Value* x = chain[length - 1]->input(0);
    const auto perm = order_after(std::span(chain).first(length)).as_permutation(x->shape());
    if (!perm) continue;
    const bool takes_two = !std::ranges::is_sorted(*perm) && pick(x->shape(), *perm) != root.output()->shape();
    if (takes_two && length == 2) continue;
    Value* result = add_reshape(patch, transpose({patch, x}, *perm), root.output()->shape(), &root);
    if (result != nullptr) return patch.replace(root, result);
  }
  return no_match();
}

// MatMul(Transpose(x), v), for a vector v  =>  MatMul(v, x)
// ONNX Runtime's optimiser fuses the first form into a kernel that gives wrong answers.
Outcome swap_vector_product(const Node& root, Patch& patch) {
  const Node* transpose = root.input(0)->producer();
  const Ints* perm = permutation_of(transpose);
  if (perm == nullptr || perm->size() < 2 || !root.input(1)->has_rank(1)) return no_match();
  Ints swap_of_last_two = iota(0, std::ssize(*perm));
  std::swap(swap_of_last_two[perm->size() - 2], swap_of_last_two.back());
  if (*perm != swap_of_last_two) return no_match();
  return patch.replace(root, patch.add(op::MatMul, {root.input(1), transpose->input(0)}));
}

// A root, and the nodes between it and the Transposes that feed it. Taking several at once passes a diamond such as
// t * Sigmoid(t), in which no single step would remove a Transpose.
class Region {
 public:
  Region(const Node& root, const Ints& perm) : root_(root), perm_(perm), nodes_{&root} {}

  // Takes in the producers of operands that are not transposed. False if that does not lead back to Transposes alone.
  bool grow() {
    constexpr size_t kMostNodes = 16;
    for (size_t next = 0; next < nodes_.size(); ++next) {
      for (const Value* operand : data_inputs(*nodes_[next])) {
        const Node* producer = operand->producer();
        if (is_free(operand) || includes(producer)) continue;
        if (producer == nullptr || &producer->graph() != &root_.graph() || nodes_.size() == kMostNodes) return false;
        if (!operand->has_rank(rank()) || producer->output_count() != 1) return false;
        // A reduction on one of two paths is a normalisation, which fuses only while it is over the last axes.
        if (!commutes_with_transpose(*producer, rank()) || producer->has(kReduces)) return false;
        nodes_.push_back(producer);
      }
    }
    std::ranges::sort(nodes_, [](const Node* a, const Node* b) { return Graph::precedes(*a, *b); });
    return std::ranges::all_of(nodes_, [&](const Node* node) { return node == &root_ || ends_inside(node->output()); });
  }

  // How many fewer nodes there will be, once the Transposes that meet have merged.
  int64_t saving() const {
    int64_t saved = 0;
    std::vector<const Value*> seen;
    for (const Node* node : nodes_) {
      for (const Value* operand : data_inputs(*node)) {
        if (includes(operand->producer()) || std::ranges::count(seen, operand) > 0) continue;
        seen.push_back(operand);
        if (is_transposed(operand) && ends_inside(operand)) ++saved;
        if (!is_free(operand)) --saved;
      }
    }
    for (const Value* output : root_.outputs()) saved += saving_after(output);
    return saved;
  }

  Outcome sink(Patch& patch) {
    for (const Node* node : nodes_) {
      Values data;
      for (Value* operand : data_inputs(*node)) data.push_back(untransposed(patch, operand));
      const Node& moved = add_before_transpose(patch, *node, data, perm_);
      for (size_t i = 0; i < node->output_count(); ++i) untransposed_[node->output(i)] = moved.output(i);
    }
    const Ints remaining = remaining_permutation(root_, perm_);
    for (Value* output : root_.outputs()) {
      // Cancelled at once: the new nodes would otherwise see that pair as a reason to move back.
      for (const Use& use : output->uses()) {
        if (undoes(*use.user, remaining)) patch.replace(*use.user, untransposed_[output]);
      }
      patch.replace(output, transpose({patch, untransposed_[output]}, remaining));
    }
    return {Outcome::kRewritten};
  }

 private:
  int64_t rank() const { return std::ssize(perm_); }
  bool includes(const Node* node) const { return std::ranges::count(nodes_, node) > 0; }

  bool ends_inside(const Value* value) const {
    return std::ranges::all_of(value->uses(), [&](const Use& use) { return includes(use.user); });
  }

  bool is_transposed(const Value* value) const {
    const Ints* perm = permutation_of(value->producer());
    return perm != nullptr && *perm == perm_;
  }

  static bool is_one_element(const Value* value) { return value->has_shape() && product(value->shape()) == 1; }

  // Whether it can be had in the other order without a new node.
  bool is_free(const Value* value) const {
    return is_transposed(value) || is_one_element(value) ||
           (value->constant() != nullptr && has_whole_byte_elements(value->dtype()));
  }

  bool undoes(const Node& reader, const Ints& perm) const {
    const Ints* own = permutation_of(&reader);
    return own != nullptr && &reader.graph() == &root_.graph() && *own == inverse_permutation(perm);
  }

  int64_t saving_after(const Value* output) const {
    const Ints remaining = remaining_permutation(root_, perm_);
    if (std::ranges::is_sorted(remaining)) return 0;
    int64_t cancelled = 0;
    bool is_needed = false;
    for (const Use& use : output->uses()) {
      is_needed |= permutation_of(use.user) == nullptr || &use.user->graph() != &root_.graph();
      if (undoes(*use.user, remaining)) ++cancelled;
    }
    return cancelled - (is_needed ? 1 : 0);
  }

  Value* untransposed(Patch& patch, Value* value) {
    if (is_transposed(value)) return value->producer()->input(0);
    if (const auto found = untransposed_.find(value); found != untransposed_.end()) return found->second;
    if (is_one_element(value)) return value;
    const Ints inverse = inverse_permutation(perm_);
    if (is_free(value)) return patch.constant(transposed(with_rank(*value->constant(), rank()), inverse));
    if (value->rank() == rank()) return untransposed_[value] = transpose({patch, value}, inverse);

    Shape shape = value->shape();
    shape.insert(shape.begin(), rank() - value->rank(), 1);
    const bool is_vector = std::ranges::count(shape, Dim(1)) == rank() - 1;
    Value* reshaped = is_vector ? add_reshape(patch, value, pick(shape, inverse)) : nullptr;
    if (reshaped == nullptr) throw_decline("{} would need both a Reshape and a Transpose", value->type());
    return untransposed_[value] = reshaped;
  }

  const Node& root_;
  const Ints& perm_;
  std::vector<const Node*> nodes_;
  std::unordered_map<const Value*, Value*> untransposed_;
};

// The permutation of the first Transpose that the node reads, at once or through the operators that a Region takes in.
const Ints* permutation_before(const Node& node, int depth) {
  for (const Value* operand : data_inputs(node)) {
    if (const Ints* perm = permutation_of(operand->producer())) return perm;
  }
  for (const Value* operand : data_inputs(node)) {
    const Node* producer = operand->producer();
    if (depth == 0 || producer == nullptr || !operand->has_shape()) continue;
    // Each of its readers would search all its operands.
    constexpr size_t kMostOperandsSearched = 64;
    if (producer->inputs().size() > kMostOperandsSearched) continue;
    if (!commutes_with_transpose(*producer, operand->rank())) continue;
    if (const Ints* perm = permutation_before(*producer, depth - 1)) return perm;
  }
  return nullptr;
}

bool leads_to_transpose(const Node& node) {
  constexpr int kLongestWalk = 8;
  const Node* reader = sole_reader(node.output());
  for (int step = 0; step < kLongestWalk && reader != nullptr && reader->has(kElementwise); ++step) {
    reader = sole_reader(reader->output());
  }
  return permutation_of(reader) != nullptr;
}

// f(Transpose(x), Transpose(y), constant)  =>  Transpose(f(x, y, constant in the other order))
Outcome sink_transpose(const Node& root, Patch& patch) {
  if (root.input(0) == nullptr) return no_match();
  // Only where paths join can a Transpose further up have been left behind.
  constexpr int kDeepestSearch = 3;
  const bool joins_paths = root.has(kElementwise) || root.is(op::Concat);
  const auto is_computed = [](const Value* operand) { return operand->constant() == nullptr; };
  const int depth = joins_paths && std::ranges::count_if(data_inputs(root), is_computed) > 1 ? kDeepestSearch : 0;
  const Ints* perm = permutation_before(root, depth);
  if (perm == nullptr || std::ranges::is_sorted(*perm)) return no_match();
  if (!commutes_with_transpose(root, std::ssize(*perm))) return no_match();
  if (is_one_of(root, {&op::Softmax, &op::LogSoftmax}) && !leads_to_transpose(root)) {
    const int64_t last = std::ssize(*perm) - 1;
    if (root.get(attr::kAxis) == last && perm->back() != last) return decline("it is fastest on the last axis");
  }

  if (Region region(root, *perm); region.grow() && region.saving() >= 0) return region.sink(patch);
  if (Region alone(root, *perm); permutation_before(root, 0) != nullptr && alone.saving() > 0) return alone.sink(patch);
  return decline("moving the Transpose past it would add nodes");
}

}  // namespace

Rules transpose_rules() {
  return {
      {"merge-transposes", "two Transposes in a row are one, or none", {&op::Transpose}, merge_transposes},
      {"merge-rearrangements",
       "a chain of Reshapes and Transposes that moves whole axes is one Transpose",
       {&op::Reshape, &op::Flatten, &op::Squeeze, &op::Unsqueeze, &op::Transpose, &op::SpaceToDepth, &op::DepthToSpace},
       merge_rearrangements},
      {"swap-vector-product",
       "a transposed matrix times a vector is the vector times the matrix",
       {&op::MatMul},
       swap_vector_product},
      {"sink-transpose", "a Transpose moves past the operators that work in any order of axes", {}, sink_transpose},
  };
}

}  // namespace cleave
