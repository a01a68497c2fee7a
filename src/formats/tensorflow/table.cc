#include "formats/tensorflow/table.h"

#include <absl/crc/crc32c.h>
#include <snappy.h>

#include <bit>
#include <cstring>

#include "base/error.h"
#include "formats/common/file_kind.h"
#include "formats/common/wire.h"

namespace cleave::tensorflow_format {
namespace {

constexpr size_t kFooterSize = 48;
// No honest table comes near this, and a crafted one could otherwise repeat its blocks and key prefixes without end.
constexpr size_t kMostBytesPerFileByte = 256;

uint32_t take_uint32(WireReader& reader) {
  uint32_t number = 0;
  std::memcpy(&number, reader.take_bytes(sizeof(number)).data(), sizeof(number));
  return number;
}

Bytes uncompressed(std::string_view block) {
  // Checking first, since the block states its own size, and that much would be allocated.
  std::string contents;
  if (!snappy::IsValidCompressedBuffer(block.data(), block.size()) ||
      !snappy::Uncompress(block.data(), block.size(), &contents)) {
    fail("it is damaged: a compressed block does not decompress");
  }
  return Bytes::copy_of(contents.data(), contents.size());
}

class TableReader {
 public:
  explicit TableReader(const Bytes& file) : file_(file), budget_(file.size() * kMostBytesPerFileByte) {}

  // `handle` starts with a block's offset and size.
  std::map<std::string, Bytes> records_at(WireReader handle) {
    const Bytes block = block_at(handle);
    // A block ends with a list of 4-byte offsets, and their count.
    const std::string_view text = block.text();
    WireReader ending(text, text.substr(text.size() - std::min<size_t>(text.size(), 4)));
    const uint64_t restart_bytes = (uint64_t{take_uint32(ending)} + 1) * 4;
    if (restart_bytes > text.size()) fail("it is damaged: a block is shorter than its own index");

    std::map<std::string, Bytes> records;
    std::string key;
    for (WireReader reader(text, text.substr(0, text.size() - restart_bytes)); !reader.is_done();) {
      const uint64_t shared_size = reader.take_varint();
      const uint64_t new_size = reader.take_varint();
      const uint64_t value_size = reader.take_varint();
      if (shared_size > key.size()) fail("it is damaged: a key shares more than the last one has");
      key.resize(shared_size);
      key += reader.take_bytes(new_size);
      spend(key.size());
      const std::string_view value = reader.take_bytes(value_size);
      records[key] = block.slice(value.data() - text.data(), value.size());
    }
    return records;
  }

 private:
  void spend(size_t bytes) {
    if (bytes > budget_) fail("it is damaged: its blocks hold far more than its size allows");
    budget_ -= bytes;
  }

  Bytes block_at(WireReader& handle) {
    const uint64_t offset = handle.take_varint();
    const uint64_t size = handle.take_varint();
    WireReader reader(file_.text());
    reader.take_bytes(offset);
    const std::string_view contents = reader.take_bytes(size);
    const auto compression = static_cast<uint8_t>(reader.take_bytes(1).front());
    spend(size);
    if (take_uint32(reader) != masked_checksum(file_.text().substr(offset, size + 1))) {
      fail("it is damaged: the block at byte {} fails its checksum", offset);
    }
    if (compression > 1) fail("a block is compressed by the unknown method {}", compression);
    return compression == 1 ? uncompressed(contents) : file_.slice(offset, size);
  }

  const Bytes& file_;
  size_t budget_;
};

}  // namespace

uint32_t masked_checksum(std::string_view bytes) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c({bytes.data(), bytes.size()}));
  return std::rotr(checksum, 15) + 0xA282EAD8;
}

std::map<std::string, Bytes> read_table(const Bytes& file) {
  if (file.size() < kFooterSize || kind_of(file) != FileKind::kCheckpointTable)
    fail("it is cut short, or is not a checkpoint's index");
  WireReader footer(file.text(), file.text().substr(file.size() - kFooterSize));
  footer.take_varint();  // The offset and size of a block of metadata, which checkpoints leave empty.
  footer.take_varint();
  TableReader reader(file);
  std::map<std::string, Bytes> records;
  for (const auto& [last_key, handle] : reader.records_at(footer))
    records.merge(reader.records_at(WireReader(handle.text())));
  return records;
}

}  // namespace cleave::tensorflow_format
