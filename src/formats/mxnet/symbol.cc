#include "formats/mxnet/symbol.h"

#include <nlohmann/json.hpp>

#include "formats/common/names.h"

namespace cleave::mxnet_format {
namespace {

using Json = nlohmann::json;

class SymbolReader {
 public:
  explicit SymbolReader(const Json& root) {
    constexpr int64_t kVersionOfUnmarkedFiles = 800;
    version_ = root.contains("/attrs/mxnet_version/1"_json_pointer)
                   ? root.at("attrs").at("mxnet_version").at(1).get<int64_t>()
                   : kVersionOfUnmarkedFiles;
    for (const Json& node : root.at("nodes")) add_node(node);
    for (const Json& head : root.at("heads")) symbol_.heads.push_back(edge(head, "an output"));
    if (symbol_.heads.empty()) fail("it has no outputs");
  }

  Symbol take() { return std::move(symbol_); }

 private:
  Edge edge(const Json& entry, std::string_view reader) const {
    constexpr int64_t kMostPorts = 1 << 16;
    const auto node = entry.at(0).get<int64_t>();
    const auto port = entry.at(1).get<int64_t>();
    if (node < 0 || node >= std::ssize(positions_))
      fail("{} reads node {}, which does not come before it", reader, node);
    if (port < 0 || port >= kMostPorts) fail("{} reads the output {} of a node", reader, port);
    return {positions_[node], static_cast<size_t>(port)};
  }

  void add_node(const Json& json) {
    SymbolNode node{json.at("name").get<std::string>(), json.at("op").get<std::string>()};
    for (const Json& input : json.at("inputs")) node.inputs.push_back(edge(input, format("\"{}\"", node.name)));
    for (const char* group : {"attr", "param", "attrs"}) {
      if (!json.contains(group)) continue;
      for (const auto& item : json.at(group).items()) {
        if (item.value().is_structured()) fail("the attribute {} of \"{}\" is not a text", item.key(), node.name);
        const std::string text = item.value().is_string() ? item.value().get<std::string>() : item.value().dump();
        if (text != "None") node.attributes[item.key()] = text;
      }
    }
    update_old_form(node);
    positions_.push_back(symbol_.nodes.size());
    symbol_.nodes.push_back(std::move(node));
  }

  void update_old_form(SymbolNode& node) {
    constexpr int64_t kFirstVersionWithNegativeAxes = 905;
    if (is_among(node.op, "BatchNorm BatchNorm_v1 CuDNNBatchNorm") && node.inputs.size() == 3) {
      for (const char* ending : {"_moving_mean", "_moving_var"}) {
        node.inputs.push_back({symbol_.nodes.size()});
        symbol_.nodes.push_back({node.name + ending, "null"});
      }
    }
    if (version_ < kFirstVersionWithNegativeAxes && is_among(node.op, "argmax argmin") &&
        node.text("axis", "") == "-1") {
      node.attributes.erase("axis");
    }
  }

  int64_t version_;
  Symbol symbol_;
  // Where each of the file's nodes now lies.
  std::vector<size_t> positions_;
};

}  // namespace

Symbol parse_symbol(std::string_view json) {
  try {
    return SymbolReader(Json::parse(json)).take();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}", message.substr(message.find(' ') + 1));  // After the library's name for the error.
  }
}

}  // namespace cleave::mxnet_format
