#include "runtime/session.h"

#include "base/error.h"
#include "runtime/engine.h"

namespace cleave {

const std::vector<std::string>& RuntimeSession::output_names() const { return engine_->output_names(); }

std::vector<std::vector<Tensor>> RuntimeSession::run_values(const Feed& feed) const {
  std::vector<std::vector<Tensor>> outputs;
  for (Engine::Output& output : engine_->run(feed)) {
    std::vector<Tensor>& tensors = outputs.emplace_back();
    for (auto& [name, tensor] : output) tensors.push_back(std::move(tensor));
  }
  return outputs;
}

std::vector<std::pair<std::string, Tensor>> RuntimeSession::run_named(const Feed& feed) const {
  std::vector<std::pair<std::string, Tensor>> tensors;
  for (const Engine::Output& output : engine_->run(feed)) tensors.insert(tensors.end(), output.begin(), output.end());
  return tensors;
}

std::vector<Tensor> RuntimeSession::run(const Feed& feed) const {
  std::vector<Tensor> tensors;
  for (Engine::Output& output : engine_->run(feed)) {
    if (output.size() != 1) fail("the output \"{}\" is not one tensor", output_names()[tensors.size()]);
    tensors.push_back(std::move(output.front().second));
  }
  return tensors;
}

std::function<void()> RuntimeSession::bind(const Feed& feed) const { return engine_->bind(feed); }

std::string RuntimeSession::finish_profile() { return engine_->finish_profile(); }

}  // namespace cleave
