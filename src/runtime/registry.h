// The operator registry: one-operator sessions, made on first use and shared.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "ops/executor.h"
#include "runtime/session.h"

namespace cleave {

// Safe to use from several threads. Sessions are keyed by operator, attributes and element types, but not by sizes.
class OperatorRegistry final : public Executor {
 public:
  Kernel prepare(const Node& node) override;
  size_t session_count() const;

 private:
  struct Entry;
  std::shared_ptr<Entry> entry_for(const std::string& model);

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
};

}  // namespace cleave
