#include "partition/pins.h"

#include <algorithm>

#include "base/error.h"
#include "base/module_path.h"
#include "base/regex.h"

namespace cleave {
namespace {

// PyTorch's newer ONNX exporter lists the enclosing modules, and then the node: "['', 'm', 'm.fc', 'linear_3']".
std::string innermost_module(std::string scopes) {
  scopes.erase(std::min(scopes.rfind("', '"), scopes.size()));
  return scopes.substr(scopes.rfind('\'') + 1);
}

// The name, and its module's path with dots and with slashes, so that one pattern serves every exporter.
std::vector<std::string> spellings_of(const Node& node) {
  std::vector<std::string> spellings{std::string(node.name().empty() ? node.output()->label() : node.name())};
  std::string dotted = spellings.front();
  std::ranges::replace(dotted, '/', '.');
  spellings.push_back(dotted.substr(dotted.starts_with('.') ? 1 : 0));
  for (size_t i = 0; !node.origins().empty() && i < node.origins().front()->properties.size(); ++i) {
    const auto& [key, value] = node.origins().front()->properties[i];
    if (key != "pkg.torch.onnx.name_scopes") continue;
    spellings.push_back(innermost_module(value));
    spellings.push_back(module_path_with_slashes(spellings.back()));
  }
  return spellings;
}

}  // namespace

Pins::Pins(const std::vector<std::string>& texts, const Graph& source) {
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) fail_usage("--place takes REGEX=DEVICE, not \"{}\"", text);
    pins_.push_back({text.substr(0, equals), text.substr(equals + 1)});
    matchers_.push_back(any_pattern_occurs({pins_.back().pattern}));
  }
  std::vector<bool> has_matched(pins_.size(), false);
  for (const Node& node : source) {
    for (size_t i = 0; i < pins_.size(); ++i) {
      has_matched[i] = has_matched[i] || std::ranges::any_of(spellings_of(node), std::ref(matchers_[i]));
    }
    // Now, while a node without a name still has its output's.
    pin_of(node);
  }
  for (size_t i = 0; i < pins_.size(); ++i) {
    if (!has_matched[i]) fail("--place \"{}\" matches no node's name or module path", pins_[i].pattern);
  }
}

const Pin* Pins::pin_of(const Node& node) const {
  if (pins_.empty() || node.origins().empty()) return nullptr;
  const auto [entry, is_new] = known_.try_emplace(node.origins().front(), nullptr);
  for (size_t i = 0; is_new && i < pins_.size(); ++i) {
    if (std::ranges::any_of(spellings_of(node), std::ref(matchers_[i]))) entry->second = &pins_[i];
  }
  return entry->second;
}

}  // namespace cleave
