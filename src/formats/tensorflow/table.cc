#include "formats/tensorflow/table.h"

#include <absl/crc/crc32c.h>

#include <bit>

#include "base/error.h"
#include "formats/tensorflow/message.h"

namespace cleave::tensorflow_format {
namespace {

constexpr size_t kFooterSize = 48;
// No honest table comes near this, and a crafted one could otherwise repeat its blocks and key prefixes without end.
constexpr size_t kMostBytesPerFileByte = 256;

std::string_view take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) fail("it is damaged or cut short: {} bytes are wanted where {} are left", size, rest.size());
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint32_t take_number(std::string_view& rest, size_t width) {
  uint32_t number = 0;
  const std::string_view bytes = take(rest, width);
  for (size_t i = 0; i < width; ++i) number |= uint32_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  return number;
}

// Snappy is a sequence of literals and of copies from the output so far.
Bytes unsnapped(std::string_view rest) {
  const uint64_t size = take_varint(rest);
  std::string out;
  while (!rest.empty()) {
    const uint32_t tag = take_number(rest, 1);
    const uint32_t kind = tag & 3;
    const uint32_t code = tag >> 2;
    if (kind == 0) {
      constexpr uint32_t kLongestShortLiteral = 59;
      out += take(rest,
                  uint64_t{code <= kLongestShortLiteral ? code : take_number(rest, code - kLongestShortLiteral)} + 1);
      continue;
    }
    const size_t length = kind == 1 ? (code & 7) + 4 : code + 1;
    const size_t distance =
        kind == 1 ? ((code >> 3) << 8) | take_number(rest, 1) : take_number(rest, kind == 2 ? 2 : 4);
    if (distance == 0 || distance > out.size()) fail("it is damaged: a compressed block refers outside itself");
    for (size_t i = 0; i < length; ++i) out.push_back(out[out.size() - distance]);
  }
  if (out.size() != size) fail("it is damaged: a compressed block has the wrong size");
  return Bytes::copy_of(out.data(), out.size());
}

class TableReader {
 public:
  explicit TableReader(const Bytes& file) : file_(file), budget_(file.size() * kMostBytesPerFileByte) {}

  // `handle` starts with a block's offset and size.
  std::map<std::string, Bytes> records_at(std::string_view handle) {
    const Bytes block = block_at(handle);
    std::string_view rest = block.text();
    std::string_view ending = rest.substr(rest.size() - std::min<size_t>(rest.size(), 4));
    const uint64_t restart_bytes = (uint64_t{take_number(ending, 4)} + 1) * 4;
    if (restart_bytes > rest.size()) fail("it is damaged: a block is shorter than its own index");
    rest.remove_suffix(restart_bytes);

    std::map<std::string, Bytes> records;
    std::string key;
    while (!rest.empty()) {
      const uint64_t shared_size = take_varint(rest);
      const uint64_t new_size = take_varint(rest);
      const uint64_t value_size = take_varint(rest);
      if (shared_size > key.size()) fail("it is damaged: a key shares more than the last one has");
      key.resize(shared_size);
      key += take(rest, new_size);
      spend(key.size());
      const std::string_view value = take(rest, value_size);
      records[key] = block.slice(value.data() - block.text().data(), value.size());
    }
    return records;
  }

 private:
  void spend(size_t bytes) {
    if (bytes > budget_) fail("it is damaged: its blocks hold far more than its size allows");
    budget_ -= bytes;
  }

  Bytes block_at(std::string_view handle) {
    const uint64_t offset = take_varint(handle);
    const uint64_t size = take_varint(handle);
    std::string_view rest = file_.text();
    take(rest, offset);
    const std::string_view contents = take(rest, size);
    const uint32_t compression = take_number(rest, 1);
    spend(size);
    if (take_number(rest, 4) != masked_checksum(file_.text().substr(offset, size + 1))) {
      fail("it is damaged: the block at byte {} fails its checksum", offset);
    }
    if (compression > 1) fail("a block is compressed by the unknown method {}", compression);
    return compression == 1 ? unsnapped(contents) : file_.slice(offset, size);
  }

  const Bytes& file_;
  size_t budget_;
};

}  // namespace

uint32_t masked_checksum(std::string_view bytes) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c({bytes.data(), bytes.size()}));
  return std::rotr(checksum, 15) + 0xA282EAD8;
}

bool is_table(std::string_view contents) {
  return contents.size() >= kFooterSize && contents.ends_with("\x57\xFB\x80\x8B\x24\x75\x47\xDB");
}

std::map<std::string, Bytes> read_table(const Bytes& file) {
  if (!is_table(file.text())) fail("it is cut short, or is not a checkpoint's index");
  std::string_view footer = file.text().substr(file.size() - kFooterSize);
  take_varint(footer);  // The offset and size of a block of metadata, which checkpoints leave empty.
  take_varint(footer);
  TableReader reader(file);
  std::map<std::string, Bytes> records;
  for (const auto& [last_key, handle] : reader.records_at(footer)) records.merge(reader.records_at(handle.text()));
  return records;
}

}  // namespace cleave::tensorflow_format
