#include "ir/model.h"

#include <unordered_set>

#include "ir/copying.h"

namespace cleave {

Model::Model(int source_opset, std::shared_ptr<const Schemas> definitions)
    : opset(source_opset), schemas(std::move(definitions)), graph_(std::make_unique<Graph>(*this, nullptr)) {}

Model::~Model() = default;

std::unique_ptr<Model> Model::clone() const {
  auto copy = std::make_unique<Model>(opset, schemas);
  copy->domains = domains;
  copy->metadata = metadata;
  clone_graph(*graph_, copy->graph());
  return copy;
}

Value* Model::constant(const Tensor& tensor) {
  const uint64_t hash = tensor.sameness_hash();
  for (auto [entry, end] = constants_.equal_range(hash); entry != end; ++entry) {
    if (entry->second->constant()->is_same_as(tensor)) return entry->second.get();
  }
  auto value = std::make_unique<Value>();
  value->type_ = Type::of(tensor);
  value->constant_ = tensor;
  return constants_.emplace(hash, std::move(value))->second.get();
}

void Model::release(Value& constant) {
  if (!constant.uses().empty()) return;
  for (auto [entry, end] = constants_.equal_range(constant.constant()->sameness_hash()); entry != end; ++entry) {
    if (entry->second.get() != &constant) continue;
    constants_.erase(entry);
    return;
  }
}

Values constants_of(const Graph& graph) {
  Values constants;
  std::unordered_set<const Value*> seen;
  const auto note = [&](Value& value) {
    if (value.constant() != nullptr && seen.insert(&value).second) constants.push_back(&value);
  };
  for (const Node& node : graph) for_each_operand(node, note);
  for_each_operand(graph.return_node(), note);
  return constants;
}

}  // namespace cleave
