#include "runtime/registry.h"

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/onnx.h"
#include "ops/function_body.h"
#include "runtime/environment.h"

namespace cleave {
namespace {

// Not every node can be written as a model of its own, and then there is no kernel for it.
std::string serialised(const Model& single) {
  try {
    return onnx_format::write_bytes(single);
  } catch (const Error& error) {
    throw Decline(error.what());
  }
}

}  // namespace

struct OperatorRegistry::Entry {
  std::once_flag opened;
  std::shared_ptr<const RuntimeSession> session;
  std::string refusal;  // Remembered, so that a missing kernel is asked for once.
};

std::shared_ptr<OperatorRegistry::Entry> OperatorRegistry::entry_for(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Entry>& entry = entries_[key];
  if (entry == nullptr) entry = std::make_shared<Entry>();
  return entry;
}

std::shared_ptr<const RuntimeSession> OperatorRegistry::session_for(const std::string& key,
                                                                    const std::function<std::string()>& make_model) {
  const std::shared_ptr<Entry> entry = entry_for(key);
  std::call_once(entry->opened, [&] {
    try {
      entry->session = std::make_shared<RuntimeSession>(RuntimeSession::open_bytes(make_model(), options_));
    } catch (const Error& error) {
      throw_if_environmental(error);
      entry->refusal = error.what();
    }
  });
  if (entry->session == nullptr) throw Decline(entry->refusal);
  return entry->session;
}

Executor::Kernel OperatorRegistry::prepare(const Node& node) {
  // From this opset on, no attribute stands in for an input, so the model does not depend on any value.
  constexpr int kOldestOpset = 21;
  const std::unique_ptr<Model> single = one_node_model(node, std::max(kOldestOpset, node.graph().model().opset));
  std::vector<std::string> names;
  for (const Port& port : single->graph().input_ports()) names.push_back(port.name);

  std::string model = serialised(*single);
  return [session = session_for(model, [&] { return model; }), names](std::span<const Tensor> inputs) {
    if (inputs.size() != names.size()) bug("an operator with {} inputs is given {}", names.size(), inputs.size());
    Feed feed;
    for (size_t i = 0; i < names.size(); ++i) feed.emplace(names[i], inputs[i]);
    try {
      return session->run(feed);
    } catch (const Error& error) {
      throw_if_environmental(error);
      throw Decline(error.what());
    }
  };
}

size_t OperatorRegistry::session_count() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

}  // namespace cleave
