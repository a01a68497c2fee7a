// An LSTM or a GRU with constant weights runs on its kernel.
#include <algorithm>

#include "operators/recurrent/recurrent.h"
#include "rewrite/rule.h"
#include "targets/cpu/packing.h"

namespace cleave {
namespace {

namespace stored = abi::recurrent;

bool has_usual_activations(const Node& node) {
  using Names = std::vector<std::string>;
  const Names usual = node.is(op::LSTM) ? Names{"Sigmoid", "Tanh", "Tanh"} : Names{"Sigmoid", "Tanh"};
  const Names given = node.get_or(attr::kActivations, {});
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] != usual[i % usual.size()]) return false;
  }
  return given.size() % usual.size() == 0;
}

std::string why_no_kernel(const Node& node) {
  constexpr size_t kPeepholes = 7;
  if (node.input(0)->dtype() != DType::kF32) return format("there is no kernel for {}", node.input(0)->dtype());
  if (node.input(1)->constant() == nullptr || node.input(2)->constant() == nullptr)
    return "the weights are not constant";
  if (!has_usual_activations(node)) return "it has other activations than the usual ones";
  if (node.has(attr::kClip)) return "it clips its gates";
  if (node.get_or(attr::kLayout, 0) != 0) return "the batch comes before the steps";
  if (node.input(kPeepholes) != nullptr) return "it has peepholes";
  if (node.get_or(attr::kInputForget, false)) return "its input and forget gates are coupled";
  return "";
}

// LSTM(x, constants)  =>  Lstm(x, packed), and the same for GRU
Outcome lower_recurrent(const Node& root, Patch& patch) {
  if (const std::string reason = why_no_kernel(root); !reason.empty()) return decline("{}", reason);
  const bool is_lstm = root.is(op::LSTM);
  const std::string direction = root.get_or(attr::kDirection, "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t gates = is_lstm ? stored::kLstmGates : stored::kGruGates;
  const int64_t hidden = root.input(2)->dim(-1).value();

  Values inputs = root.inputs();
  for (const abi::Port& port : {stored::kInputWeights, stored::kStateWeights}) {
    const Tensor& weights = *inputs[port]->constant();
    const int64_t k = inputs[port]->dim(-1).value();
    if (weights.count() == 0 || weights.shape() != Ints{directions, gates * hidden, k} ||
        root.get_or(attr::kHiddenSize, hidden) != hidden) {
      return decline("the weights are {}, which does not fit the layer", inputs[port]->type());
    }
    inputs[port] =
        patch.constant(packed_filters(weights.reshaped({directions * gates * hidden, k}), directions * gates));
  }
  Attributes settings{{stored::kHiddenSize, hidden}, {stored::kDirection, direction}};
  if (!is_lstm) settings.set({stored::kLinearBeforeReset, root.get_or(attr::kLinearBeforeReset, false)});
  const Node& layer = patch.add_node({is_lstm ? op::PackedLstm : op::PackedGru, inputs, settings, is_lstm ? 3U : 2U});
  Values results = layer.outputs();
  results.resize(root.output_count());
  return patch.replace(root, results);
}

}  // namespace

Rules recurrent_kernel_rules() {
  return {{"lower-recurrent",
           "an LSTM or a GRU runs on packed weights, with the input's product taken for all steps at once",
           {&op::LSTM, &op::GRU},
           lower_recurrent,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave
