// The values of variables: PREFIX.index and its PREFIX.data-* shards.
#pragma once

#include <map>

#include "tensor/tensor.h"

namespace cleave::tensorflow_format {

namespace proto {
class BundleEntry;
}  // namespace proto

class Checkpoint {
 public:
  // Throws Error if the index or a shard is missing or damaged.
  explicit Checkpoint(std::string prefix);

  const std::vector<std::string>& files() const { return files_; }
  // A view of its shard, after checking its checksum. `part` is empty, or says which part of a partitioned variable is
  // wanted, as RestoreV2 has it: "10 4 0,5:-".
  Tensor read(const std::string& key, const std::string& part) const;

 private:
  const Bytes& record(const std::string& key) const;
  proto::BundleEntry entry(const std::string& key) const;
  Tensor stored_tensor(const proto::BundleEntry& entry, const std::string& key) const;
  Tensor joined_partitions(const proto::BundleEntry& whole, const std::string& key) const;

  std::string prefix_;
  std::vector<std::string> files_;
  std::map<std::string, Bytes> entries_;
  std::vector<Bytes> shards_;
};

}  // namespace cleave::tensorflow_format
