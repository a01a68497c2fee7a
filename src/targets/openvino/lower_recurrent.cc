// Recurrent layers as OpenVINO's sequences, and Scan as a Loop.
#include <algorithm>

#include "ir/model.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

enum Input : uint8_t { kSteps, kInputWeights, kStateWeights, kBias, kLengths, kFirstState, kFirstCell, kPeepholes };

// Those of one direction. OpenVINO has the same for both.
std::vector<std::string> activations_of(const Lowering& l, int64_t directions) {
  const std::string_view kind = l.node.op().name;
  std::vector<std::string> names{"tanh"};
  if (kind != "RNN") names.insert(names.begin(), "sigmoid");
  if (kind == "LSTM") names.emplace_back("tanh");
  const Attribute* attribute = l.attributes.find("activations");
  const auto* given = attribute != nullptr ? std::get_if<std::vector<std::string>>(&attribute->data) : nullptr;
  for (size_t i = 0; given != nullptr && i < std::min(given->size(), directions * names.size()); ++i) {
    std::string name = (*given)[i];
    if (!is_among(name, "Sigmoid Tanh Relu")) throw_decline("OpenVINO has no recurrent activation {}", name);
    name.front() = static_cast<char>(std::tolower(name.front()));
    if (i >= names.size() && name != names[i % names.size()])
      throw_decline("its two directions have different activations");
    names[i % names.size()] = name;
  }
  return names;
}

// ONNX has an LSTM's gates in the order i, o, f, c, and OpenVINO in f, i, c, o.
Expr gates_for_openvino(Lowering& l, Expr stacked) {
  if (l.node.op().name != "LSTM") return stacked;
  return concat(pick(split_evenly(stacked, 1, 4), Ints{2, 0, 3, 1}), 1);
}

// ONNX has one bias for the input and one for the state. They add up, except in a GRU that resets after the product.
Expr joined_bias(Lowering& l, int64_t directions, int64_t hidden) {
  const Expr weights = l.input(kInputWeights);
  const Expr both =
      l.input(kBias) != nullptr ? l.input(kBias) : full(l, weights->dtype(), {directions, weights.size(1) * 2}, 0);
  const Exprs halves = split_evenly(both, 1, 2);
  const Expr sum = halves[0] + halves[1];
  if (l.node.get_or(attr::kLinearBeforeReset, 0) == 0) return gates_for_openvino(l, sum);
  const auto last_gate = [&](Expr bias) { return slice(bias, 1, 2 * hidden, INT64_MAX); };
  return concat({slice(sum, 1, 0, 2 * hidden), last_gate(halves[0]), last_gate(halves[1])}, 1);
}

Exprs recurrence(Lowering& l) {
  if (l.input(kPeepholes) != nullptr || l.node.get_or(attr::kInputForget, false))
    throw_decline("OpenVINO has no peepholes or coupled gates");
  if (l.node.inputs().size() <= kStateWeights) throw_decline("its weights are missing");
  const std::string direction = l.node.get_or(attr::kDirection, "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t hidden = l.node.get_or(attr::kHiddenSize, l.input(kStateWeights)->dim(2).constant().value_or(0));
  const bool is_batch_first = l.node.get_or(attr::kLayout, 0) != 0;
  const auto swapped = [&](Expr x) { return is_batch_first ? x : transpose(x, {1, 0, 2}); };

  const Expr x = swapped(l.input(kSteps));
  Exprs inputs{x};
  Types types{{x->dtype(), Shape{x->dim(0), directions, x->dim(1), hidden}}};
  for (const Input state : {kFirstState, kFirstCell}) {
    if (state == kFirstCell && l.node.op().name != "LSTM") break;
    inputs.push_back(l.input(state) != nullptr ? swapped(l.input(state))
                                               : full(l, x->dtype(), {x.size(0), directions, hidden}, 0));
    types.push_back({x->dtype(), Shape{x->dim(0), directions, hidden}});
  }
  const Expr lengths = l.input(kLengths) != nullptr ? l.input(kLengths) : apply(op::Expand, x.size(1), x.size(0));
  inputs.insert(inputs.end(), {lengths, gates_for_openvino(l, l.input(kInputWeights)),
                               gates_for_openvino(l, l.input(kStateWeights)), joined_bias(l, directions, hidden)});
  Settings settings{{"hidden_size", hidden},
                    {"direction", direction},
                    {"clip", l.node.get_or(attr::kClip, 0)},
                    {"activations", activations_of(l, directions)},
                    {"activations_alpha", ""},
                    {"activations_beta", ""}};
  if (l.node.op().name == "GRU") settings.set(l.flag("linear_before_reset", attr::kLinearBeforeReset));

  Exprs results = l.layer_giving(types, {format("{}Sequence", l.node.op().name), 5}, inputs, settings);
  results.front() = transpose(results.front(), is_batch_first ? Ints{0, 2, 1, 3} : Ints{2, 1, 0, 3});
  for (Expr& state : std::span(results).subspan(1)) state = swapped(state);
  return results;
}

Exprs scan(Lowering& l) {
  const auto setting = [&](Attr<Ints> key, size_t index) {
    return l.node.has(key) && index < l.node.get(key).size() ? l.node.get(key)[index] : 0;
  };
  const Values& inputs = l.node.inputs();
  const int64_t scanned = l.attributes.get(attr::kNumScanInputs);
  if (scanned < 1 || scanned > std::ssize(inputs) || l.node.output_count() + scanned < inputs.size())
    throw_decline("it scans {} inputs", scanned);
  const size_t carried = inputs.size() - scanned;

  auto body = std::make_unique<Graph>(l.graph().model(), &l.graph());
  Emitter inner(*body, l.origin());
  const Expr pass(inner, body->add_input({"iteration"}, {DType::kI64, Shape{}}));
  body->add_output({"proceeds"}, body->add_input({"proceeds"}, {DType::kBool, Shape{}}));
  Values arguments;
  for (size_t i = 0; i < carried; ++i)
    arguments.push_back(body->add_input({"state"}, {inputs[i]->dtype(), inputs[i]->type().shape}));
  for (int64_t i = 0; i < scanned; ++i) {
    const Expr index = setting(attr::kScanInputDirections, i) != 0 ? -1 - pass : pass;
    arguments.push_back(gather({inner, inputs[carried + i]}, setting(attr::kScanInputAxes, i), index));
  }
  for (Value* result : inner.inline_graph(l.node.subgraph("body"), arguments)) body->add_output({"result"}, result);

  NodeSpec loop(op::Loop, {as_scalar(l.input(carried).size(setting(attr::kScanInputAxes, 0))), nullptr}, {},
                l.node.output_count());
  loop.inputs.insert(loop.inputs.end(), inputs.begin(), inputs.end() - scanned);
  loop.subgraphs.push_back({"body", std::move(body)});
  Exprs results = exprs_of(l, l.patch.add_node(std::move(loop)).outputs());
  for (size_t i = carried; i < results.size(); ++i) {
    if (setting(attr::kScanOutputDirections, i - carried) != 0) results[i] = reverse(results[i], {0});
    Ints perm = iota(1, results[i]->rank());
    perm.insert(perm.begin() + normalise_axis(setting(attr::kScanOutputAxes, i - carried), results[i]->rank()), 0);
    results[i] = transpose(results[i], perm);
  }
  return results;
}

}  // namespace

void add_recurrent_lowerings(Lowerings& table) { table.add({{"LSTM GRU RNN", recurrence}, {"Scan", scan}}); }

}  // namespace cleave::openvino
