#include "base/zip.h"

#include <miniz/miniz.h>

#include <cstring>

#include "base/error.h"
#include "base/limits.h"

namespace cleave {
namespace {

constexpr std::string_view kEntrySignature = "PK\3\4";
constexpr std::string_view kDirectorySignature = "PK\1\2";
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr int kZipVersion = 20;
constexpr int kStored = 0;

uint32_t checksum_of(std::string_view bytes) {
  return mz_crc32(MZ_CRC32_INIT, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::string little_endian(uint64_t value, size_t width) {
  std::string bytes;
  for (size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

// The fields that an entry's own header and the directory share.
std::string entry_description(const std::string& name, std::string_view contents) {
  constexpr int kUtf8Names = 0x800;
  constexpr int kFirstDayOf1980 = 0x21;
  const std::string time = little_endian(0, 2) + little_endian(kFirstDayOf1980, 2);
  const std::string size = little_endian(contents.size(), 4);
  return little_endian(kZipVersion, 2) + little_endian(kUtf8Names, 2) + little_endian(kStored, 2) + time +
         little_endian(checksum_of(contents), 4) + size + size + little_endian(name.size(), 2) + little_endian(0, 2);
}

}  // namespace

ZipReader::ZipReader(Bytes file) : file_(std::move(file)) {
  mz_zip_archive zip{};
  const std::unique_ptr<mz_zip_archive, mz_bool (*)(mz_zip_archive*)> closer(&zip, mz_zip_end);
  const auto check = [&](mz_bool succeeded) {
    if (succeeded != MZ_FALSE) return;
    fail("its zip archive is truncated or damaged ({})", mz_zip_get_error_string(mz_zip_get_last_error(&zip)));
  };
  check(mz_zip_reader_init_mem(&zip, file_.data(), file_.size(), 0));
  uint64_t unclaimed = file_.size();
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&zip); ++i) {
    mz_zip_archive_file_stat stat;
    check(mz_zip_reader_file_stat(&zip, i, &stat));
    if (stat.m_is_directory != MZ_FALSE) continue;
    if (stat.m_is_encrypted != MZ_FALSE) fail("its zip archive is encrypted");
    if (stat.m_comp_size > unclaimed) fail("its zip archive is damaged: its entries overlap");
    unclaimed -= stat.m_comp_size;
    const std::string& name = names_.emplace_back(stat.m_filename);
    const Entry entry{stat.m_local_header_ofs, stat.m_comp_size, stat.m_uncomp_size, stat.m_crc32, stat.m_method};
    if (!entries_.emplace(name, entry).second) fail("its zip archive has two entries named {}", name);
  }
}

// miniz would copy them. They follow the entry's header, its name and its extra field.
Bytes ZipReader::stored_bytes(const Entry& entry) const {
  constexpr uint64_t kHeaderSize = 30;
  const auto fits = [&](uint64_t offset, uint64_t size) {
    return offset <= file_.size() && size <= file_.size() - offset;
  };
  if (!fits(entry.header_offset, kHeaderSize) || !file_.text().substr(entry.header_offset).starts_with(kEntrySignature))
    fail("its zip archive is damaged: an entry has no header");
  struct {
    uint16_t name;
    uint16_t extra;
  } lengths{};
  const uint64_t header_end = entry.header_offset + kHeaderSize;
  std::memcpy(&lengths, file_.data() + header_end - sizeof(lengths), sizeof(lengths));
  const uint64_t start = header_end + lengths.name + lengths.extra;
  if (!fits(start, entry.stored_size)) fail("its zip archive is damaged: an entry runs past the end");
  return file_.slice(start, entry.stored_size);
}

Bytes ZipReader::read(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("its archive has no entry {}", name);
  Entry& entry = found->second;
  Bytes stored = stored_bytes(entry);
  if (entry.method == kStored) return stored;
  if (entry.method != MZ_DEFLATED) fail("{} is compressed by a method other than deflate", name);
  if (entry.size / kLargestDeflateRatio > stored.size()) fail("{} is damaged", name);
  if (entry.inflated.size() == entry.size) return entry.inflated;
  entry.inflated = Bytes::make(entry.size, [&](std::span<std::byte> out) {
    if (tinfl_decompress_mem_to_mem(out.data(), out.size(), stored.data(), stored.size(), 0) != out.size())
      fail("{} is damaged", name);
  });
  return entry.inflated;
}

Bytes ZipReader::read_checked(const std::string& name) {
  Bytes contents = read(name);
  if (checksum_of(contents.text()) != entries_.at(name).checksum) fail("{} is damaged: it fails its checksum", name);
  return contents;
}

void ZipWriter::add(const std::string& name, std::string_view contents) {
  if (file_.size() + contents.size() > INT32_MAX || ++entry_count_ > UINT16_MAX || name.size() > UINT16_MAX)
    fail("{} does not fit in the archive, which holds at most 2 GB and {} entries", name, UINT16_MAX);
  const std::string description = entry_description(name, contents);
  const std::string no_comment_or_attributes(10, '\0');
  directory_ += format("{}{}{}{}{}{}", kDirectorySignature, little_endian(kZipVersion, 2), description,
                       no_comment_or_attributes, little_endian(file_.size(), 4), name);
  file_.write(format("{}{}{}", kEntrySignature, description, name));
  file_.write(contents);
}

void ZipWriter::finish() {
  const std::string disks = little_endian(0, 4);
  const std::string count = little_endian(entry_count_, 2);
  const std::string place = little_endian(directory_.size(), 4) + little_endian(file_.size(), 4);
  file_.write(directory_ + std::string(kEndSignature) + disks + count + count + place + little_endian(0, 2));
  file_.finish();
}

}  // namespace cleave
