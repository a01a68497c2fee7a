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
  // For folding: on one thread, so that no result depends on the number of cores.
  OperatorRegistry() : options_{.optimise = false, .frugal = true, .shares_outputs = true, .threads = 1} {}
  explicit OperatorRegistry(SessionOptions options) : options_(std::move(options)) {}

  Kernel prepare(const Node& node) override;
  // `make_model` is called only for a new key. Throws Error if it does, or if the runtime refuses the model.
  std::shared_ptr<const RuntimeSession> session_for(const std::string& key,
                                                    const std::function<std::string()>& make_model);
  size_t session_count() const;

 private:
  struct Entry;
  std::shared_ptr<Entry> entry_for(const std::string& key);

  SessionOptions options_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
};

}  // namespace cleave
