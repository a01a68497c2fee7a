#include "base/output.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <ranges>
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

std::string system_temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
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

}  // namespace

FileWriter::FileWriter(std::string path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) fail_with_errno("cannot create " + path_);
}

void FileWriter::write(std::string_view data) {
  size_ += data.size();
  if (buffer_.size() + data.size() <= kBufferBytes) {
    buffer_ += data;
    return;
  }
  write_through(buffer_);
  buffer_.clear();
  write_through(data);
}

void FileWriter::pad_to_multiple_of(uint64_t alignment) {
  write(std::string((alignment - size_ % alignment) % alignment, '\0'));
}

void FileWriter::finish() {
  write_through(buffer_);
  buffer_.clear();
  if (!file_.close()) fail_with_errno("cannot write " + file_name_of(path_));
}

void FileWriter::write_through(std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = ::write(file_.get(), data.data(), data.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno("cannot write " + file_name_of(path_));
    data.remove_prefix(written);
  }
}

TemporaryFolder::TemporaryFolder() : TemporaryFolder(system_temporary_folder()) {}

TemporaryFolder::TemporaryFolder(const std::string& parent, const std::string& prefix)
    : path_(parent + "/" + prefix + "-XXXXXX") {
  const std::scoped_lock lock(live_folders().mutex);
  if (::mkdtemp(path_.data()) == nullptr) fail_with_errno("cannot write in the folder " + parent);
  live_folders().paths.insert(path_);
}

TemporaryFolder::~TemporaryFolder() {
  const std::scoped_lock lock(live_folders().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  live_folders().paths.erase(path_);
}

StagedOutput::StagedOutput(std::string destination)
    : destination_(checked_destination(std::move(destination))),
      staging_(folder_of(destination_)),
      staged_path_(staging_.file(file_name_of(destination_))) {}

void StagedOutput::commit() {
  constexpr size_t kLongestStem = 200;
  const TemporaryFolder earlier(folder_of(destination_),
                                file_name_of(destination_).substr(0, kLongestStem) + ".earlier");
  const std::scoped_lock lock(live_folders().mutex);

  std::vector<Move> arrivals;
  for (const fs::directory_entry& entry : fs::directory_iterator(staging_.path())) {
    if (entry.path().filename() == file_name_of(destination_)) continue;
    const fs::path target = fs::path(folder_of(destination_)) / entry.path().filename();
    arrivals.push_back({entry.path(), checked_destination(target.string())});
  }
  const bool has_companions = !arrivals.empty();
  arrivals.push_back({staged_path_, destination_});

  // The earlier root leaves first and the new one comes last. A lone file is replaced in one step.
  std::vector<Move> moves;
  if (has_companions) {
    for (const Move& arrival : arrivals | std::views::reverse) {
      if (!fs::exists(fs::symlink_status(arrival.to))) continue;
      moves.push_back({arrival.to, earlier.file(arrival.to.filename().string())});
    }
  }
  moves.insert(moves.end(), arrivals.begin(), arrivals.end());
  move_all(moves);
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
