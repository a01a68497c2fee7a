#include "formats/tensorflow/graph_def.h"

#include <algorithm>

#include "formats/tensorflow/messages.h"

namespace cleave::tensorflow_format {
namespace {

// A part of a message, which keeps the whole alive.
template <class Whole, class Part>
std::shared_ptr<const Part> share(const std::shared_ptr<Whole>& whole, const Part& part) {
  return {whole, &part};
}

}  // namespace

NodeDef::NodeDef(std::shared_ptr<const proto::NodeDef> message)
    : name(message->name()),
      op(message->op()),
      inputs(message->input().begin(), message->input().end()),
      message_(std::move(message)) {
  if (name.empty() || op.empty()) fail("a node has no name or no operator");
}

// As in any protobuf map, the last entry of a key counts.
const proto::AttrValue* NodeDef::find(std::string_view key) const {
  const proto::AttrValue* found = nullptr;
  for (const auto& entry : message_->attr()) {
    if (entry.key() == key) found = &entry.value();
  }
  return found;
}

const proto::AttrValue& NodeDef::attribute(std::string_view key) const {
  const proto::AttrValue* found = find(key);
  return found != nullptr ? *found : proto::AttrValue::default_instance();
}

bool NodeDef::has(std::string_view key) const { return find(key) != nullptr; }

bool NodeDef::has_dtype(std::string_view key) const { return attribute(key).has_type(); }

int64_t NodeDef::integer(std::string_view key, int64_t fallback) const {
  return has(key) ? attribute(key).i() : fallback;
}

bool NodeDef::flag(std::string_view key, bool fallback) const { return has(key) ? attribute(key).b() : fallback; }

float NodeDef::real(std::string_view key, float fallback) const {
  return attribute(key).has_f() ? attribute(key).f() : fallback;
}

std::string NodeDef::text(std::string_view key, std::string_view fallback) const {
  return has(key) ? attribute(key).s() : std::string(fallback);
}

DType NodeDef::dtype(std::string_view key, DType fallback) const {
  return has(key) ? read_dtype(attribute(key).type()) : fallback;
}

Ints NodeDef::integers(std::string_view key) const {
  const auto& numbers = attribute(key).list().i();
  return {numbers.begin(), numbers.end()};
}

std::optional<Shape> NodeDef::shape(std::string_view key) const {
  return has(key) ? read_shape(attribute(key).shape()) : std::nullopt;
}

std::vector<std::optional<Shape>> NodeDef::shapes(std::string_view key) const {
  std::vector<std::optional<Shape>> all;
  for (const proto::TensorShape& listed : attribute(key).list().shape()) all.push_back(read_shape(listed));
  return all;
}

Tensor NodeDef::tensor(std::string_view key) const { return read_tensor(attribute(key).tensor()); }

std::string NodeDef::string_element(std::string_view key, size_t index) const {
  // A short list repeats its last element.
  const auto& strings = attribute(key).tensor().string_val();
  return strings.empty() ? "" : strings[static_cast<int>(std::min<size_t>(index, strings.size() - 1))];
}

std::string NodeDef::function(std::string_view key) const { return attribute(key).func().name(); }

std::vector<std::string> NodeDef::functions(std::string_view key) const {
  std::vector<std::string> names;
  for (const auto& listed : attribute(key).list().func()) names.push_back(listed.name());
  return names;
}

Attributes NodeDef::plain_attributes() const {
  std::map<std::string, const proto::AttrValue*> sorted;
  for (const auto& entry : message_->attr()) sorted[entry.key()] = &entry.value();
  Attributes plain;
  for (const auto& [key, value] : sorted) {
    const proto::AttrValue::List& list = value->list();
    if (key.starts_with('_')) continue;
    if (value->has_s()) plain.set(Attribute::named(key, value->s()));
    if (value->has_i()) plain.set(Attribute::named(key, value->i()));
    if (value->has_b()) plain.set(Attribute::named(key, value->b()));
    if (value->has_f()) plain.set(Attribute::named(key, value->f()));
    if (!list.i().empty()) plain.set(Attribute::named(key, Ints(list.i().begin(), list.i().end())));
    if (!list.f().empty()) plain.set(Attribute::named(key, std::vector<float>(list.f().begin(), list.f().end())));
  }
  return plain;
}

FunctionDef::FunctionDef(const std::shared_ptr<const proto::FunctionDef>& message) {
  const proto::FunctionDef::Signature& signature = message->signature();
  for (const auto& argument : signature.input_arg()) arguments.push_back(argument.name());
  for (const proto::NodeDef& node : message->node_def()) nodes.emplace_back(share(message, node));
  std::map<std::string, std::string> returned;
  for (const auto& entry : message->ret()) returned[entry.key()] = entry.value();
  for (const auto& result : signature.output_arg()) {
    const auto found = returned.find(result.name());
    if (found == returned.end()) fail("the function {} does not return \"{}\"", signature.name(), result.name());
    results.push_back(found->second);
  }
  // Sorted, since TensorFlow writes a map in any order.
  for (const auto& entry : message->control_ret()) effects.push_back(entry.value());
  std::ranges::sort(effects);
}

GraphDef::GraphDef(std::shared_ptr<const proto::GraphDef> message) : message_(std::move(message)) {
  for (const proto::NodeDef& node : message_->node()) nodes_.emplace_back(share(message_, node));
  node_count_ = std::ssize(nodes_);
  for (const proto::FunctionDef& function : message_->library().function()) {
    library_[function.signature().name()] = &function;
    node_count_ += function.node_def_size();
  }
}

int64_t GraphDef::producer_version() const { return message_->versions().producer(); }

const FunctionDef* GraphDef::find_function(const std::string& name) const {
  const auto found = library_.find(name);
  if (found == library_.end()) return nullptr;
  return &functions_.try_emplace(name, share(message_, *found->second)).first->second;
}

}  // namespace cleave::tensorflow_format
