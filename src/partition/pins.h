// The user's own placements: regular expressions on source node names and module paths.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "ir/graph.h"

namespace cleave {

struct Pin {
  std::string pattern;
  std::string device;
};

class Pins {
 public:
  // Each is "REGEX=DEVICE". Throws UsageError for a malformed one, and Error for one that matches no node of `source`.
  Pins(const std::vector<std::string>& texts, const Graph& source);

  const std::vector<Pin>& all() const { return pins_; }
  // The last that matches the source node that this one stands for; null if none does.
  const Pin* pin_of(const Node& node) const;

 private:
  std::vector<Pin> pins_;
  std::vector<std::function<bool(const std::string&)>> matchers_;
  mutable std::map<std::shared_ptr<const Origin>, const Pin*> known_;
};

}  // namespace cleave
