#include "formats/torch/archive.h"

#include <miniz/miniz.h>

#include "base/error.h"
#include "base/limits.h"
#include "tensor/elements.h"

namespace cleave::torch_format {

Archive::Archive(Bytes file) : file_(std::move(file)) {
  mz_zip_archive zip{};
  const std::unique_ptr<mz_zip_archive, mz_bool (*)(mz_zip_archive*)> closer(&zip, mz_zip_end);
  const auto check = [&](mz_bool succeeded) {
    if (succeeded != MZ_FALSE) return;
    fail("its zip archive is truncated or damaged ({})", mz_zip_get_error_string(mz_zip_get_last_error(&zip)));
  };
  check(mz_zip_reader_init_mem(&zip, file_.data(), file_.size(), 0));
  std::map<std::string, Entry> listed;
  uint64_t unclaimed = file_.size();
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&zip); ++i) {
    mz_zip_archive_file_stat stat;
    check(mz_zip_reader_file_stat(&zip, i, &stat));
    if (stat.m_is_directory != MZ_FALSE) continue;
    if (stat.m_is_encrypted != MZ_FALSE) fail("its zip archive is encrypted");
    if (stat.m_comp_size > unclaimed) fail("its zip archive is damaged: its entries overlap");
    unclaimed -= stat.m_comp_size;
    const Entry entry{stat.m_local_header_ofs, stat.m_comp_size, stat.m_uncomp_size, stat.m_method};
    if (!listed.emplace(stat.m_filename, entry).second) {
      fail("its zip archive has two entries named {}", std::string_view(stat.m_filename));
    }
  }
  if (listed.empty()) return;

  const std::string& first = listed.begin()->first;
  const std::string top = first.substr(0, first.find('/') + 1);
  const size_t skipped = listed.rbegin()->first.starts_with(top) ? top.size() : 0;
  for (auto& [name, entry] : listed) entries_[name.substr(skipped)] = std::move(entry);
}

std::vector<std::string> Archive::names_under(std::string_view folder) const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    if (name.starts_with(folder)) names.push_back(name);
  }
  return names;
}

Bytes Archive::stored_bytes(const Entry& entry) const {
  constexpr uint64_t kHeaderSize = 30;
  constexpr int kNameLengthField = 13;
  const auto fits = [&](uint64_t offset, uint64_t size) {
    return offset <= file_.size() && size <= file_.size() - offset;
  };
  if (!fits(entry.header_offset, kHeaderSize) || !file_.text().substr(entry.header_offset).starts_with("PK\3\4")) {
    fail("its zip archive is damaged: an entry has no header");
  }
  const std::byte* header = file_.data() + entry.header_offset;
  const uint64_t start = entry.header_offset + kHeaderSize + load_element<uint16_t>(header, kNameLengthField) +
                         load_element<uint16_t>(header, kNameLengthField + 1);
  if (!fits(start, entry.stored_size)) fail("its zip archive is damaged: an entry runs past the end");
  return file_.slice(start, entry.stored_size);
}

Bytes Archive::read(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("its archive has no entry {}", name);
  Entry& entry = found->second;
  Bytes stored = stored_bytes(entry);
  if (entry.method == 0) return stored;
  if (entry.method != MZ_DEFLATED) fail("{} is compressed by a method other than deflate", name);
  if (entry.size / kLargestDeflateRatio > stored.size()) fail("{} is damaged", name);
  if (entry.inflated.size() == entry.size) return entry.inflated;
  entry.inflated = Bytes::make(entry.size, [&](std::span<std::byte> out) {
    if (tinfl_decompress_mem_to_mem(out.data(), out.size(), stored.data(), stored.size(), 0) != out.size()) {
      fail("{} is damaged", name);
    }
  });
  return entry.inflated;
}

}  // namespace cleave::torch_format
