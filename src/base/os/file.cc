#include "base/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/error.h"

namespace cleave::os {
namespace {

std::mutex output_mutex;

// The folder is left out, since it is a hidden one that the user never named.
[[noreturn]] void fail_to_write(const std::string& path) {
  fail_with_errno("cannot write " + path.substr(path.rfind('/') + 1));
}

}  // namespace

Mapping map_read_only(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) fail_with_errno("cannot open " + path);
  if (S_ISDIR(status.st_mode)) fail("{} is a folder, not a file", path);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path);

  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail_with_errno("cannot map " + path);
  std::shared_ptr<const void> owner(start, [size](void* address) { ::munmap(address, size); });
  return {std::move(owner), {static_cast<const std::byte*>(start), size}};
}

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) fail_with_errno("cannot create " + path_);
}

void OutputFile::write(std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = ::write(file_.get(), data.data(), data.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path_);
    data.remove_prefix(written);
  }
}

void OutputFile::close() {
  if (!file_.close()) fail_to_write(path_);
}

FolderLock::FolderLock(const std::string& folder)
    : folder_(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (!folder_.is_open()) fail_with_errno("cannot open the folder " + folder);
  // Any other failure comes from a file system without locks, which must still be writable.
  while (::flock(folder_.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
}

// Closing would not be enough, since a child that the host program has forked may share the descriptor.
FolderLock::~FolderLock() { ::flock(folder_.get(), LOCK_UN); }

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

std::string make_unique_folder(const std::string& parent, const std::string& prefix) {
  std::string path = parent + "/" + prefix + "-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) fail_with_errno("cannot write in the folder " + parent);
  return path;
}

void sync_to_disk(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // EINVAL comes from a file system that has nothing to sync.
  if (!file.is_open() || (::fsync(file.get()) != 0 && errno != EINVAL)) fail_to_write(path);
}

void copy_permissions(const std::string& from, const std::string& to) {
  struct stat status{};
  if (::stat(from.c_str(), &status) != 0) return;
  // What one group was allowed must not pass to another group.
  const bool has_group = ::chown(to.c_str(), static_cast<uid_t>(-1), status.st_gid) == 0;
  ::chmod(to.c_str(), status.st_mode & (S_IRWXU | S_IRWXO | (has_group ? S_IRWXG : 0)));
}

SilencedOutput::SilencedOutput() {
  output_mutex.lock();
  std::fflush(stdout);
  saved_ = ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  ::dup2(Descriptor(::open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDOUT_FILENO);
}

SilencedOutput::~SilencedOutput() {
  std::fflush(stdout);
  ::dup2(Descriptor(saved_).get(), STDOUT_FILENO);
  output_mutex.unlock();
}

}  // namespace cleave::os
