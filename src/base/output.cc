#include "base/output.h"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>
#include <vector>

#include "base/error.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = size_t{1} << 20;

struct LiveFolders {
  std::mutex mutex;
  std::set<std::string> paths;
};

LiveFolders& live_folders() {
  static auto* const folders = new LiveFolders;  // Never destroyed: an interrupt may come during exit.
  return *folders;
}

std::string checked_destination(std::string path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status) || file_name_of(path).empty()) fail("the output {} is a folder, not a file", path);
  if (fs::exists(status) && !fs::is_regular_file(status)) fail("the output {} is not a regular file", path);
  return path;
}

struct Move {
  fs::path from;
  fs::path to;
};

// Makes all the moves, or undoes those that it made.
void move_all(const std::vector<Move>& moves) {
  for (size_t done = 0; done < moves.size(); ++done) {
    std::error_code error;
    fs::rename(moves[done].from, moves[done].to, error);
    if (!error) continue;
    std::error_code ignored;
    for (size_t i = done; i-- > 0;) fs::rename(moves[i].to, moves[i].from, ignored);
    fail("cannot write {}: {}", moves[done].to.string(), error.message());
  }
}

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

}  // namespace

void FileWriter::write(std::string_view data) {
  size_ += data.size();
  if (buffer_.size() + data.size() <= kBufferBytes) {
    buffer_ += data;
    return;
  }
  file_.write(buffer_);
  buffer_.clear();
  file_.write(data);
}

void FileWriter::pad_to_multiple_of(uint64_t alignment) {
  write(std::string((alignment - size_ % alignment) % alignment, '\0'));
}

void FileWriter::finish() {
  file_.write(buffer_);
  buffer_.clear();
  file_.close();
}

TemporaryFolder::TemporaryFolder() : TemporaryFolder(os::temporary_folder()) {}

TemporaryFolder::TemporaryFolder(const std::string& parent, const std::string& prefix) {
  const std::scoped_lock lock(live_folders().mutex);
  path_ = os::make_unique_folder(parent, prefix);
  live_folders().paths.insert(path_);
}

TemporaryFolder::~TemporaryFolder() {
  const std::scoped_lock lock(live_folders().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  live_folders().paths.erase(path_);
}

void create_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("cannot create the folder {}: {}", path, error.message());
}

NewFolders::NewFolders(const std::string& path) {
  std::error_code error;
  for (fs::path folder = path; !folder.empty() && fs::symlink_status(folder, error).type() == fs::file_type::not_found;
       folder = folder.parent_path()) {
    missing_.push_back(folder);
  }
  if (missing_.empty()) return;
  try {
    create_folder(path);
  } catch (const Error&) {
    remove_if_empty();
    throw;
  }
}

NewFolders::~NewFolders() { remove_if_empty(); }

void NewFolders::remove_if_empty() const {
  std::error_code is_in_use;
  for (const std::string& folder : missing_) {
    if (fs::is_directory(fs::symlink_status(folder, is_in_use))) fs::remove(folder, is_in_use);
  }
}

StagedOutput::StagedOutput(std::string destination)
    : destination_(checked_destination(std::move(destination))),
      staging_(folder_of(destination_)),
      staged_path_(staging_.file(file_name_of(destination_))) {}

void StagedOutput::commit(const Clearance& clear) {
  const fs::path folder = folder_of(destination_);
  const std::string root = file_name_of(destination_);
  std::vector<std::string> companions;
  for (const fs::directory_entry& entry : fs::directory_iterator(staging_.path())) {
    if (entry.path().filename() != root) companions.push_back(entry.path().filename());
  }

  const os::FolderLock folder_lock(folder);
  std::set<std::string> leaving(companions.begin(), companions.end());
  if (clear) std::ranges::copy(clear(companions), std::inserter(leaving, leaving.end()));
  std::erase_if(leaving, [&](const std::string& name) { return !is_taken(checked_destination(folder / name)); });
  const bool replaces = is_taken(destination_) || !leaving.empty();

  std::vector<Move> arrivals;
  for (const std::string& name : companions) arrivals.push_back({staging_.file(name), folder / name});
  arrivals.push_back({staged_path_, destination_});
  for (const Move& arrival : arrivals) {
    if (replaces) os::sync_to_disk(arrival.from);
    os::copy_permissions(is_taken(arrival.to) ? arrival.to : fs::path(destination_), arrival.from);
  }

  // The earlier root leaves first and the new one comes last. A lone file is replaced in one step.
  constexpr size_t kLongestStem = 200;
  const TemporaryFolder earlier(folder, root.substr(0, kLongestStem) + ".earlier");
  std::vector<Move> moves;
  const bool is_lone = companions.empty() && leaving.empty();
  if (!is_lone && is_taken(destination_)) moves.push_back({destination_, earlier.file(root)});
  for (const std::string& name : leaving) moves.push_back({folder / name, earlier.file(name)});
  moves.insert(moves.end(), arrivals.begin(), arrivals.end());
  const std::scoped_lock lock(live_folders().mutex);
  move_all(moves);
  if (replaces) os::sync_to_disk(folder);
}

std::string folder_of(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::string file_name_of(const std::string& path) { return fs::path(path).filename().string(); }

void abandon_temporary_folders() {
  live_folders().mutex.lock();  // Never unlocked: the caller is about to exit.
  std::error_code ignored;
  for (const std::string& path : live_folders().paths) fs::remove_all(path, ignored);
}

}  // namespace cleave
