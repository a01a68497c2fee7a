// Zip archives, which hold NumPy's arrays and PyTorch's programs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/output.h"

namespace cleave {

class ZipReader {
 public:
  // Throws Error unless it is a whole archive, in which no two entries share their name or their bytes.
  explicit ZipReader(Bytes file);

  // In the archive's order, without its folders.
  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& name) const { return entries_.contains(name); }
  // A view of the file, unless the entry is compressed. Every call gives the same bytes.
  Bytes read(const std::string& name);
  // The same, after checking the entry's checksum, which touches all of its bytes.
  Bytes read_checked(const std::string& name);

 private:
  struct Entry {
    uint64_t header_offset = 0;
    uint64_t stored_size = 0;
    uint64_t size = 0;
    uint32_t checksum = 0;
    uint16_t method = 0;
    Bytes inflated;
  };

  Bytes stored_bytes(const Entry& entry) const;

  Bytes file_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
};

// Stores entries without compression, up to 2 GB in all. miniz cannot do this for us: it refuses names with a leading
// slash, which is how exporters name tensors.
class ZipWriter {
 public:
  explicit ZipWriter(std::string path) : file_(std::move(path)) {}

  void add(const std::string& name, std::string_view contents);
  void finish();

 private:
  FileWriter file_;
  std::string directory_;
  uint64_t entry_count_ = 0;
};

}  // namespace cleave
