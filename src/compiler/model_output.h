// Puts a model's files in place without harming any that the user did not name.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/output.h"

namespace cleave {

// The root is an ONNX file, an IR's XML or a manifest. A file beside it is replaced or removed only if the earlier root
// is cleave's own and names it, and nothing else needs it.
class ModelOutput {
 public:
  // `source_files` has the source's root first. Writing over that is allowed, and over only the others is not.
  explicit ModelOutput(const std::string& destination, std::vector<std::string> source_files = {});

  // Where to write the root file. Companions go beside it, under their final names.
  const std::string& staged_path() const { return staged_.staged_path(); }
  // For an ONNX root: ROOT.data, or the first of ROOT.1.data, ROOT.2.data and so on that is free.
  std::string data_file_name() const;
  // Throws Error, and changes nothing, if a companion's name is not free.
  void commit();

 private:
  struct Survey {
    // The earlier root's companions that nothing else needs.
    std::set<std::string> replaceable;
    // Other models in the folder would take a file of one of these names for their weights.
    std::set<std::string> named_by_others;
  };

  Survey survey_folder() const;
  bool is_free(const std::string& name, const Survey& survey) const;
  void refuse_unless_free(const std::string& name, const Survey& survey) const;
  bool is_needed_by_source(const std::string& path) const;
  std::string beside_root(const std::string& name) const;

  std::string destination_;
  std::vector<std::string> source_files_;
  NewFolders parents_;
  StagedOutput staged_;
};

}  // namespace cleave
