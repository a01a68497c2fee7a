// Writes files so that all of an output appears, or none of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/file.h"

namespace cleave {

class FileWriter {
 public:
  explicit FileWriter(std::string path) : file_(std::move(path)) {}

  void write(std::string_view data);
  void pad_to_multiple_of(uint64_t alignment);
  uint64_t size() const { return size_; }
  // Must be called: it is where the last writes can fail.
  void finish();

 private:
  os::OutputFile file_;
  std::string buffer_;
  uint64_t size_ = 0;
};

// A new folder that is removed, with its contents, when this object ends.
class TemporaryFolder {
 public:
  // In the system's folder for temporary files.
  TemporaryFolder();
  explicit TemporaryFolder(const std::string& parent, const std::string& prefix = ".cleave");
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string file(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

// Makes a folder and those above it, unless it is there.
void create_folder(const std::string& path);

// The same, but when this object ends, the new ones that are still empty are removed again.
class NewFolders {
 public:
  explicit NewFolders(const std::string& path);
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;
  ~NewFolders();

 private:
  void remove_if_empty() const;

  // The deepest first.
  std::vector<std::string> missing_;
};

// A root file and its companions (a model and its weights), written in a hidden folder beside their destination.
class StagedOutput {
 public:
  explicit StagedOutput(std::string destination);

  // Where to write the root file. Companions go beside it, under their final names.
  const std::string& staged_path() const { return staged_path_; }
  // Is given the names of the new companions, with the folder locked. Returns the names of the earlier root's, which
  // are to go, or throws to leave everything as it is.
  using Clearance = std::function<std::vector<std::string>(const std::vector<std::string>&)>;
  // Moves everything into place. At no moment does a root file lie beside another output's companions. If the process
  // is killed meanwhile, the earlier files that are missing lie in a folder named ROOT.earlier-*. Files that replace
  // others take their permissions, and are on the disk before those are deleted.
  void commit(const Clearance& clear = nullptr);

 private:
  std::string destination_;
  TemporaryFolder staging_;
  std::string staged_path_;
};

// The folder that holds `path`; "." for a bare name.
std::string folder_of(const std::string& path);
std::string file_name_of(const std::string& path);

// Removes every TemporaryFolder that exists now, for a program that is being interrupted. Waits for a commit in
// progress, and blocks all later ones. Not for signal handlers.
void abandon_temporary_folders();

}  // namespace cleave
