#include "formats/tensorflow/checkpoint.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>

#include "base/strings.h"
#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/table.h"
#include "tensor/recipes.h"

namespace cleave::tensorflow_format {
namespace {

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
std::string partition_key(const std::string& key, const proto::BundleEntry::Slice& slice) {
  std::string encoded = '\0' + key + std::string("\0\1\1", 3) + static_cast<char>(slice.extent_size());
  for (const auto& extent : slice.extent()) {
    encoded += ordered_number(extent.start()) + ordered_number(extent.has_length() ? extent.length() : -1);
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
  const std::vector<std::string> ranges = absl::StrSplit(part.substr(part.rfind(' ') + 1), ':', absl::SkipEmpty());
  for (int64_t axis = 0; axis < std::ssize(ranges); ++axis) {
    if (ranges[axis] == "-") continue;
    const std::pair<std::string_view, std::string_view> words = absl::StrSplit(ranges[axis], ',');
    int64_t start = 0;
    int64_t length = 0;
    const bool is_range = absl::SimpleAtoi(words.first, &start) && absl::SimpleAtoi(words.second, &length);
    if (!is_range || axis >= tensor.rank() || start < 0 || length < 0 || length > tensor.shape()[axis] - start) {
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
    proto::BundleHeader header;
    parse_binary(record(""), header);
    if (header.endianness() != 0) fail("it is big-endian");
    shard_count = header.num_shards();
  } catch (const Error& error) {
    fail("cannot read {}: {}", files_.front(), error.what());
  }
  for (int64_t shard = 0; shard < shard_count; ++shard) {
    shards_.push_back(map_file(files_.emplace_back(format("{}.data-{:05}-of-{:05}", prefix_, shard, shard_count))));
  }
}

const Bytes& Checkpoint::record(const std::string& key) const {
  const auto found = entries_.find(key);
  if (found != entries_.end()) return found->second;
  std::vector<std::string> keys;
  for (const auto& [other, value] : entries_) {
    if (!other.empty() && other.front() != '\0') keys.push_back(other);
  }
  fail("the checkpoint {} has no \"{}\"{}", prefix_, key, suggest(key, keys));
}

proto::BundleEntry Checkpoint::entry(const std::string& key) const {
  proto::BundleEntry parsed;
  parse_binary(record(key), parsed);
  return parsed;
}

Tensor Checkpoint::stored_tensor(const proto::BundleEntry& entry, const std::string& key) const {
  const DType dtype = read_dtype(entry.dtype());
  if (!is_numeric(dtype)) fail("\"{}\" in the checkpoint is not a tensor of numbers", key);
  const auto shard = static_cast<uint64_t>(entry.shard_id());
  const auto offset = static_cast<uint64_t>(entry.offset());
  const auto size = static_cast<uint64_t>(entry.size());
  if (shard >= shards_.size()) fail("\"{}\" is in shard {}, of {}", key, shard, shards_.size());
  const std::string& file = files_[shard + 1];
  if (offset > shards_[shard].size() || size > shards_[shard].size() - offset) {
    fail("{} is cut short: \"{}\" lies beyond its end", file, key);
  }
  const Bytes bytes = shards_[shard].slice(offset, size);
  if (masked_checksum(bytes.text()) != entry.crc32c()) {
    fail("{} is damaged: \"{}\" fails its checksum", file, key);
  }
  return {dtype, read_fixed_shape(entry.shape()), bytes};
}

Tensor Checkpoint::joined_partitions(const proto::BundleEntry& whole, const std::string& key) const {
  const DType dtype = read_dtype(whole.dtype());
  const Ints shape = read_fixed_shape(whole.shape());
  std::vector<Tensor> parts;
  std::vector<Ints> corners;
  int64_t missing = product(shape);
  for (const proto::BundleEntry::Slice& slice : whole.slices()) {
    const Tensor& part = parts.emplace_back(stored_tensor(entry(partition_key(key, slice)), key));
    bool fits = part.dtype() == dtype && !shape.empty() && slice.extent_size() == std::ssize(shape) &&
                part.shape().size() == shape.size();
    Ints& corner = corners.emplace_back();
    for (int axis = 0; fits && axis < slice.extent_size(); ++axis) {
      const int64_t start = corner.emplace_back(slice.extent(axis).start());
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
  const proto::BundleEntry found = entry(key);
  return part_of(found.slices_size() > 0 ? joined_partitions(found, key) : stored_tensor(found, key), part);
}

}  // namespace cleave::tensorflow_format
