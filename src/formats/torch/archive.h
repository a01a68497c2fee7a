// The zip archive around a PyTorch file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace cleave::torch_format {

// Names leave out the one top folder, which varies.
class Archive {
 public:
  // Throws Error if it is not a whole zip archive.
  explicit Archive(Bytes file);

  bool has(const std::string& name) const { return entries_.contains(name); }
  std::vector<std::string> names_under(std::string_view folder) const;
  // A view of the file, unless the entry is compressed. The same bytes on every call.
  Bytes read(const std::string& name);

 private:
  struct Entry {
    uint64_t header_offset = 0;
    uint64_t stored_size = 0;
    uint64_t size = 0;
    uint16_t method = 0;
    Bytes inflated;
  };

  Bytes stored_bytes(const Entry& entry) const;

  Bytes file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace cleave::torch_format
