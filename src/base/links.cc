#include "base/links.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/output.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(fs::absolute(path), error);
  if (error) fail("cannot open {}: {}", path.string(), error.message());
  return real;
}

bool is_under(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// The files of REPOSITORY/snapshots/REVISION are links into REPOSITORY/blobs.
bool is_blob_of(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "snapshots" && file.parent_path() == folder.parent_path() / "blobs") return true;
  }
  return false;
}

}  // namespace

bool lies_with_model(const std::string& file, const std::string& model) {
  const fs::path real = resolved(file);
  const fs::path real_model = resolved(model);
  if (fs::is_directory(real_model)) return is_under(real, real_model) || is_blob_of(real, real_model);
  const fs::path folder = resolved(folder_of(model));
  return is_under(real, folder) || is_blob_of(real, folder) || is_under(real, real_model.parent_path());
}

void refuse_link(const std::string& file) {
  fail("{} leads out of the model's folder, to {}; if that belongs to the model, copy it in", file,
       resolved(file).string());
}

}  // namespace cleave
