#include "passes/constant_chains.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ops/ops.h"
#include "passes/evaluation.h"

namespace cleave {
namespace {

using Chain = std::vector<const Node*>;

bool is_given(const Value* input) { return input == nullptr || input->constant() != nullptr; }

// Half precision has rules of its own, and an integer division would need its operands checked.
bool may_join_chain(const Node& node) {
  const auto is_plain = [](const Value* output) {
    return !output->is_omitted() && is_numeric(output->dtype()) && output->dtype() != DType::kF16 &&
           fixed_shape(output);
  };
  if (!may_fold(node) || node.is(op::QuantizeLinear) || node.output_count() == 0) return false;
  const bool divides_integers = (node.is(op::Div) || node.is(op::Mod)) && is_integer(node.output()->dtype());
  return !divides_integers && std::ranges::all_of(node.outputs(), is_plain);
}

// The nodes that follow from `first` and from constants alone, with all that they need, in order. Empty if they are
// many.
Chain chain_around(const Node& first) {
  constexpr size_t kMostNodes = 64;
  Chain chain = constant_cone(first, may_join_chain);
  const auto is_new = [&](const Node* node) {
    return &node->graph() == &first.graph() && std::ranges::count(chain, node) == 0;
  };
  for (size_t next = 0; next < chain.size(); ++next) {
    for (const Value* output : chain[next]->outputs()) {
      for (const Use& use : output->uses()) {
        if (is_new(use.user))
          std::ranges::copy_if(constant_cone(*use.user, may_join_chain), std::back_inserter(chain), is_new);
        if (chain.size() > kMostNodes) return {};
      }
    }
  }
  std::ranges::sort(chain, [](const Node* a, const Node* b) { return Graph::precedes(*a, *b); });
  return chain;
}

bool is_read_outside(const Value* value, const Chain& chain) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) { return std::ranges::count(chain, use.user) == 0; });
}

// Evaluating may be costly, so the sizes are judged before it. Throws Decline.
void check_sizes(const Chain& chain) {
  std::set<const Value*> freed;
  size_t freed_bytes = 0;
  size_t stored_bytes = 0;
  size_t largest_step = 0;
  for (const Node* node : chain) {
    for (const Value* input : node->inputs()) {
      if (input != nullptr && is_given(input) && !is_read_outside(input, chain) && freed.insert(input).second)
        freed_bytes += input->constant()->byte_size();
    }
    for (const Value* output : node->outputs()) {
      if (is_read_outside(output, chain)) stored_bytes += byte_size_of(output->dtype(), fixed_shape(output).value());
    }
    largest_step = std::max(largest_step, result_bytes(*node).value());
  }
  if (largest_step > 2 * freed_bytes + Tensor::kSmallBytes) throw_decline("a step would take {} bytes", largest_step);
  if (stored_bytes > freed_bytes) throw_decline("it would grow the file by {} bytes", stored_bytes - freed_bytes);
}

}  // namespace

// Several operators on constants  =>  their results
Outcome fold_constant_chain(const Node& root, Patch& patch, Executor& executor) {
  if (!std::ranges::all_of(root.inputs(), is_given)) return no_match();
  const Chain chain = chain_around(root);
  if (chain.size() < 2) return no_match();
  check_sizes(chain);

  std::unordered_map<const Value*, Tensor> known;
  for (const Node* node : chain) {
    std::vector<Tensor> inputs;
    for (const Value* input : node->inputs()) {
      if (input != nullptr) inputs.push_back(is_given(input) ? *input->constant() : known.at(input));
    }
    const Executor::Kernel kernel = executor.prepare(*node);
    const std::vector<Tensor> results = kernel(inputs);
    for (size_t index = 0; index < results.size(); ++index) {
      Value* output = node->output(index);
      if (contradicts(output->type(), Type::of(results[index])))
        return decline("the runtime's result has another shape");
      const Tensor result = without_holding(results[index], index, kernel, inputs);
      known.emplace(output, result);
      if (is_read_outside(output, chain)) patch.replace(output, patch.constant(result));
    }
  }
  return {Outcome::kRewritten};
}

}  // namespace cleave
