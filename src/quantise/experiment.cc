#include "quantise/experiment.h"

#include <algorithm>
#include <random>

#include "formats/onnx/onnx.h"
#include "ops/expr/tensors.h"

namespace cleave {
namespace {

std::vector<Node*> nodes_in(const Graph& graph) {
  std::vector<Node*> nodes;
  for_each_node(graph, [&](Node& node) { nodes.push_back(&node); });
  return nodes;
}

bool is_noise(const Node& node) {
  return node.has(kRandom) && node.op().name.starts_with("Random") && is_float(node.output()->dtype());
}

// A prime number of them, so that they do not repeat along any axis.
Tensor noise_like(const Node& node) {
  constexpr int64_t kCount = 4093;
  std::minstd_rand random;
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  const double low = node.get_or(attr::kLow, 0);
  std::vector<double> numbers(kCount);
  for (double& number : numbers) {
    number = node.op().name.starts_with("RandomNormal")
                 ? node.get_or(attr::kMean, 0) + node.get_or(attr::kScale, 1) * normal(random)
                 : low + (node.get_or(attr::kHigh, 1) - low) * uniform(random);
  }
  return Tensor::of_doubles(node.output()->dtype(), {kCount}, numbers);
}

void fix_noise(Node& node) {
  GraphBuilder builder(node);
  const Expr shape =
      node.inputs().empty() ? pack(builder, {node.get(attr::kShape)}) : apply(op::Shape, Expr(builder, node.input(0)));
  const Tensor table = noise_like(node);
  const Expr count = emit(builder, op::ReduceProd, {shape}, {{attr::kKeepdims, false}});
  const Expr places = apply(op::Mod, arange(builder, count), table.count());
  const Expr noise =
      emit(builder, op::Reshape, {gather(constant(builder, table), 0, places), shape}, {{attr::kAllowzero, true}});
  Graph::replace_uses(*node.output(), *static_cast<Value*>(noise));
  node.graph().erase(node);
}

}  // namespace

Experiment::Experiment(const Model& original, const std::string& folder) : folder_(folder), model_(original.clone()) {
  const std::vector<Node*> originals = nodes_in(original.graph());
  const std::vector<Node*> copies = nodes_in(model_->graph());
  for (size_t i = 0; i < copies.size(); ++i) {
    if (is_noise(*copies[i])) {
      fix_noise(*copies[i]);
    } else {
      copies_.emplace(originals.at(i), copies[i]);
    }
  }
}

void Experiment::observe(Node& node, const std::function<Exprs(Builder&)>& figures) {
  Graph& graph = model_->graph();
  const std::vector<Use> readers(node.output()->uses().begin(), node.output()->uses().end());
  GraphBuilder builder(node.next() != nullptr ? *node.next() : graph.return_node());
  const Expr joined = concat(figures(builder), 0);
  graph.add_output({format("cleave.figures.{}", graph.outputs().size())}, joined);

  const Expr result(builder, node.output());
  const Expr same_shape = apply(op::Shape, result) + apply(op::Size, joined) * 0;
  const Expr after_waiting = emit(builder, op::Reshape, {result, same_shape}, {{attr::kAllowzero, true}});
  Graph::set_type(*static_cast<Value*>(after_waiting), result->type());
  for (const Use& reader : readers) Graph::set_input(*reader.user, reader.index, after_waiting);
}

void Experiment::make_switchable(const Node& original, Value* condition, const Form& form) {
  Node& node = copy_of(original);
  NodeSpec spec(op::If, {condition});
  const auto add_branch = [&](const char* name, const Form& add_result) {
    auto branch = std::make_unique<Graph>(*model_, &node.graph());
    GraphBuilder builder(*branch);
    branch->add_output({"result"}, add_result(builder, node));
    spec.subgraphs.push_back({name, std::move(branch)});
  };
  add_branch("then_branch", form);
  add_branch("else_branch", [&](Builder& builder, const Node& same) {
    copies_[&original] = &builder.add_like(same, same.inputs());
    return copies_[&original]->output();
  });
  Value& result = *GraphBuilder(node).add_node(std::move(spec)).output();
  Graph::set_type(result, node.output()->type());
  Graph::replace_uses(*node.output(), result);
  node.graph().erase(node);
}

RuntimeSession Experiment::open(const SessionOptions& options) {
  const std::string path = folder_.file("experiment.onnx");
  model_->graph().remove_dead_nodes();
  onnx_format::write_file(*model_, path);
  return RuntimeSession::open_file(path, options);
}

bool draws_noise(const Graph& graph) {
  return std::ranges::any_of(nodes_in(graph), [](const Node* node) { return is_noise(*node); });
}

}  // namespace cleave
