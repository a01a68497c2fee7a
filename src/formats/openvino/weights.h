// The .bin file: each constant once, in half precision where that was asked for and does no harm.
#pragma once

#include <map>

#include "formats/openvino/openvino.h"

namespace cleave::openvino_format {

struct StoredWeight {
  DType dtype;
  uint64_t offset;
  uint64_t size;
};

class Weights {
 public:
  using Append = std::function<void(std::string_view)>;
  Weights(const Graph& graph, const WriteOptions& options, const Append& append);

  // Appends the constant, the first time that it is asked for.
  const StoredWeight& store(const Value& constant);

 private:
  bool may_compress(const Value& constant) const;

  const WriteOptions& options_;
  const Append& append_;
  std::map<const Value*, StoredWeight> stored_;
  uint64_t size_ = 0;
  double source_bytes_ = 0;
  double finished_bytes_ = 0;
};

}  // namespace cleave::openvino_format
