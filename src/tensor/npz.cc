#include <miniz/miniz.h>

#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "base/output.h"
#include "tensor/npy.h"

namespace cleave {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr int kZipVersion = 20;

class Archive {
 public:
  Archive() = default;
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(&zip_); }

  mz_zip_archive* get() { return &zip_; }
  void check(mz_bool succeeded, std::string_view failure) {
    if (succeeded == MZ_FALSE) fail("{} ({})", failure, mz_zip_get_error_string(mz_zip_get_last_error(&zip_)));
  }

 private:
  mz_zip_archive zip_{};
};

NamedTensors decode_npz(const Bytes& file) {
  if (file.size() == 0) fail("it is empty");
  if (file.text().starts_with("\x93NUMPY")) return {{"", decode_npy(file)}};
  Archive archive;
  archive.check(mz_zip_reader_init_mem(archive.get(), file.data(), file.size(), 0), "it is not an .npz file");
  NamedTensors arrays;
  std::set<std::string> names;
  // For all entries together, since several may claim the same stored bytes.
  uint64_t allowance = file.size() * kLargestDeflateRatio;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(archive.get()); ++i) {
    mz_zip_archive_file_stat entry;
    archive.check(mz_zip_reader_file_stat(archive.get(), i, &entry), "it is damaged");
    std::string name = entry.m_filename;
    if (!name.ends_with(kSuffix)) fail("it holds {}, which is not a NumPy array", name);
    name.resize(name.size() - kSuffix.size());
    if (entry.m_uncomp_size > allowance) fail("the array \"{}\" is damaged", name);
    allowance -= entry.m_uncomp_size;
    if (!names.insert(name).second) fail("it has two arrays named \"{}\"", name);
    const Bytes bytes = Bytes::make(entry.m_uncomp_size, [&](std::span<std::byte> out) {
      archive.check(mz_zip_reader_extract_to_mem(archive.get(), i, out.data(), out.size(), 0), "it is damaged");
    });
    try {
      arrays.emplace_back(name, decode_npy(bytes));
    } catch (const Error& error) {
      fail("the array \"{}\": {}", name, error.what());
    }
  }
  return arrays;
}

std::string little_endian(uint64_t value, size_t width) {
  std::string bytes;
  for (size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

// The fields that an entry's own header and the directory share.
std::string entry_description(const std::string& name, const std::string& bytes) {
  constexpr int kUtf8Names = 0x800;
  constexpr int kFirstDayOf1980 = 0x21;
  const uint64_t checksum = mz_crc32(MZ_CRC32_INIT, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  const std::string method_and_time = little_endian(0, 4) + little_endian(kFirstDayOf1980, 2);
  const std::string size = little_endian(bytes.size(), 4);
  return little_endian(kZipVersion, 2) + little_endian(kUtf8Names, 2) + method_and_time + little_endian(checksum, 4) +
         size + size + little_endian(name.size(), 2) + little_endian(0, 2);
}

}  // namespace

NamedTensors read_npz(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    return decode_npz(file);
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

// Stored without compression. miniz refuses names with a leading slash, which is how exporters name tensors.
void write_npz(const NamedTensors& arrays, const std::string& path) {
  FileWriter file(path);
  std::string directory;
  for (const auto& [name, tensor] : arrays) {
    const std::string entry = name + std::string(kSuffix);
    const std::string bytes = encode_npy(tensor);
    if (file.size() + bytes.size() > INT32_MAX || arrays.size() > UINT16_MAX || entry.size() > UINT16_MAX) {
      fail("the outputs are too large for one .npz file (2 GB)");
    }
    const std::string description = entry_description(entry, bytes);
    directory += "PK\1\2" + little_endian(kZipVersion, 2) + description + std::string(10, '\0');
    directory += little_endian(file.size(), 4) + entry;
    file.write(format("PK\3\4{}{}", description, entry));
    file.write(bytes);
  }
  const std::string count = little_endian(arrays.size(), 2);
  const std::string place = little_endian(directory.size(), 4) + little_endian(file.size(), 4);
  file.write(directory + "PK\5\6" + std::string(4, '\0') + count + count + place + std::string(2, '\0'));
  file.finish();
}

}  // namespace cleave
