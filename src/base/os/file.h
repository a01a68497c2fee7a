// What we need of files and std::filesystem does not offer. Failures throw Error.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/os/descriptor.h"

namespace cleave::os {

struct Mapping {
  // Unmaps the file when the last copy ends.
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

Mapping map_read_only(const std::string& path);

// A new or emptied file. Writes are not buffered.
class OutputFile {
 public:
  explicit OutputFile(std::string path);

  void write(std::string_view data);
  // Reports the errors that the system has delayed.
  void close();

 private:
  std::string path_;
  Descriptor file_;
};

// An exclusive advisory lock, which holds between threads as well as between processes.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  Descriptor folder_;
};

std::string temporary_folder();

// Makes PARENT/PREFIX-XXXXXX, which only this user may enter, and returns its path.
std::string make_unique_folder(const std::string& parent, const std::string& prefix);

// For a file or a folder.
void sync_to_disk(const std::string& path);

// Does nothing if `from` does not exist.
void copy_permissions(const std::string& from, const std::string& to);

// While one exists, the standard output of the whole process is discarded, and a second one waits.
class SilencedOutput {
 public:
  SilencedOutput();
  SilencedOutput(const SilencedOutput&) = delete;
  SilencedOutput& operator=(const SilencedOutput&) = delete;
  ~SilencedOutput();

 private:
  int saved_;
};

}  // namespace cleave::os
