// Which files of a folder are compiled, and with which options.
#pragma once

#include "cleave/compile.h"
#include "compiler/folder_contents.h"

namespace cleave {

struct FolderPart {
  std::filesystem::path file;
  CompileOptions options;
  // Those of the source.
  FileSet data_files;
  // Where the result goes. The source is copied if that is elsewhere.
  std::filesystem::path result = file;
};

// `name` is what the user called the folder.
std::vector<FolderPart> plan_parts(const ModelFolder& folder, const std::string& name, const CompileOptions& options);

}  // namespace cleave
