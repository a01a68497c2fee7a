#include "formats/tensorflow/checkpoint.h"

#include <algorithm>
#include <bit>
#include <sstream>

#include "base/strings.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/table.h"
#include "tensor/recipes.h"

namespace cleave::tensorflow_format {
namespace {

// The fields of a BundleEntryProto.
enum EntryField : uint8_t { kType = 1, kShape, kShard, kOffset, kSize, kChecksum, kPartitions };

// A number in a key that sorts as the number does: as many leading ones as it has bytes, inverted if it is negative.
std::string ordered_number(int64_t number) {
  const uint64_t magnitude = number < 0 ? ~number : number;
  const auto length = static_cast<int>(std::bit_width(magnitude) / 7 + 1);
  if (length > 8) fail("a partition is too large");
  const uint64_t marked = number ^ (((uint64_t{1} << length) - 1) << (7 * length));
  std::string bytes;
  for (int i = length; i-- > 0;) bytes.push_back(static_cast<char>(marked >> (8 * i)));
  return bytes;
}

// The key under which one partition of a variable is stored.
std::string partition_key(const std::string& key, const std::vector<Message>& extents) {
  std::string encoded = '\0' + key + std::string("\0\1\1", 3) + static_cast<char>(extents.size());
  for (const Message& extent : extents) {
    encoded += ordered_number(extent.integer(1)) + ordered_number(extent.has(2) ? extent.integer(2) : -1);
  }
  return encoded;
}

// Puts a partition at its place in a whole of this shape, a row at a time.
void copy_into(const Tensor& part, const Ints& corner, const Ints& shape, std::span<std::byte> whole) {
  const Bytes bytes = part.bytes();
  const int64_t width = bit_width(part.dtype()) / 8;
  const int64_t row_length = part.shape().back();
  for (int64_t first = 0; first < part.count(); first += row_length) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int64_t rest = first, axis = part.rank() - 1; axis >= 0; rest /= part.shape()[axis--]) {
      offset += (corner[axis] + rest % part.shape()[axis]) * stride;
      stride *= shape[axis];
    }
    std::copy_n(bytes.data() + first * width, row_length * width, whole.data() + offset * width);
  }
}

Tensor part_of(Tensor tensor, const std::string& part) {
  std::istringstream ranges(part.substr(part.rfind(' ') + 1));
  int64_t axis = 0;
  for (std::string range; std::getline(ranges, range, ':'); ++axis) {
    if (range == "-") continue;
    int64_t start = -1;
    int64_t length = -1;
    char comma = 0;
    std::istringstream(range) >> start >> comma >> length;
    if (axis >= tensor.rank() || start < 0 || length < 0 || length > tensor.shape()[axis] - start) {
      fail("\"{}\" is not a part of a variable of shape {}", part, to_string(tensor.shape()));
    }
    tensor = sliced(tensor, axis, start, start + length);
  }
  return tensor;
}

}  // namespace

Checkpoint::Checkpoint(std::string prefix) : prefix_(std::move(prefix)), files_{prefix_ + ".index"} {
  const Bytes index = map_file(files_.front());
  int64_t shard_count = 0;
  try {
    entries_ = read_table(index);
    const Message header = entry("");
    if (header.integer(2) != 0) fail("it is big-endian");
    shard_count = header.integer(1);
  } catch (const Error& error) {
    fail("cannot read {}: {}", files_.front(), error.what());
  }
  for (int64_t shard = 0; shard < shard_count; ++shard) {
    shards_.push_back(map_file(files_.emplace_back(format("{}.data-{:05}-of-{:05}", prefix_, shard, shard_count))));
  }
}

Message Checkpoint::entry(const std::string& key) const {
  const auto found = entries_.find(key);
  if (found != entries_.end()) return Message(found->second);
  std::vector<std::string> keys;
  for (const auto& [other, value] : entries_) {
    if (!other.empty() && other.front() != '\0') keys.push_back(other);
  }
  fail("the checkpoint {} has no \"{}\"{}", prefix_, key, suggest(key, keys));
}

Tensor Checkpoint::stored_tensor(const Message& entry, const std::string& key) const {
  const DType dtype = dtype_from_tensorflow(entry.integer(kType));
  if (!is_numeric(dtype)) fail("\"{}\" in the checkpoint is not a tensor of numbers", key);
  const auto shard = static_cast<uint64_t>(entry.integer(kShard));
  const auto offset = static_cast<uint64_t>(entry.integer(kOffset));
  const auto size = static_cast<uint64_t>(entry.integer(kSize));
  if (shard >= shards_.size()) fail("\"{}\" is in shard {}, of {}", key, shard, shards_.size());
  const std::string& file = files_[shard + 1];
  if (offset > shards_[shard].size() || size > shards_[shard].size() - offset) {
    fail("{} is cut short: \"{}\" lies beyond its end", file, key);
  }
  const Bytes bytes = shards_[shard].slice(offset, size);
  const Tensor stated(DType::kU32, {1}, entry.has(kChecksum) ? entry.fixed(kChecksum) : Bytes::copy_of("\0\0\0", 4));
  if (masked_checksum(bytes.text()) != stated.to_ints().front()) {
    fail("{} is damaged: \"{}\" fails its checksum", file, key);
  }
  return {dtype, read_fixed_shape(entry.message(kShape)), bytes};
}

Tensor Checkpoint::joined_partitions(const Message& whole, const std::string& key) const {
  const DType dtype = dtype_from_tensorflow(whole.integer(kType));
  const Ints shape = read_fixed_shape(whole.message(kShape));
  std::vector<Tensor> parts;
  std::vector<Ints> corners;
  int64_t missing = product(shape);
  for (const Message& partition : whole.messages(kPartitions)) {
    const std::vector<Message> extents = partition.messages(1);
    const Tensor& part = parts.emplace_back(stored_tensor(entry(partition_key(key, extents)), key));
    bool fits = part.dtype() == dtype && !shape.empty() && extents.size() == shape.size() &&
                part.shape().size() == shape.size();
    Ints& corner = corners.emplace_back();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const int64_t start = corner.emplace_back(extents[axis].integer(1));
      fits = start >= 0 && start <= shape[axis] - part.shape()[axis];
    }
    missing -= part.count();
    if (!fits || missing < 0) fail("a partition of \"{}\" does not fit its shape {}", key, to_string(shape));
  }
  if (missing > 0 || parts.empty()) fail("the partitions of \"{}\" do not fill its shape {}", key, to_string(shape));
  const auto fill = [shape, corners](std::span<const Tensor> sources, std::span<std::byte> out) {
    std::ranges::fill(out, std::byte{0});
    for (size_t i = 0; i < sources.size(); ++i) copy_into(sources[i], corners[i], shape, out);
  };
  return Tensor::recipe("partitions of " + key, dtype, shape, parts, fill);
}

Tensor Checkpoint::read(const std::string& key, const std::string& part) const {
  const Message found = entry(key);
  return part_of(found.has(kPartitions) ? joined_partitions(found, key) : stored_tensor(found, key), part);
}

}  // namespace cleave::tensorflow_format
