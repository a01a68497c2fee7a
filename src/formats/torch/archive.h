// The zip archive around a PyTorch file.
#pragma once

#include <string>
#include <vector>

#include "base/zip.h"

namespace cleave::torch_format {

// Names leave out the one top folder, which varies.
class Archive {
 public:
  // Throws Error if it is not a whole zip archive.
  explicit Archive(Bytes file);

  bool has(const std::string& name) const { return zip_.has(top_folder_ + name); }
  std::vector<std::string> names_under(const std::string& folder) const;
  // A view of the file, unless the entry is compressed. Every call gives the same bytes.
  Bytes read(const std::string& name) { return zip_.read(top_folder_ + name); }

 private:
  ZipReader zip_;
  // With its slash. Empty if the entries are not all in one folder.
  std::string top_folder_;
};

}  // namespace cleave::torch_format
