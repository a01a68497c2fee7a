#include "compiler/model_output.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "compiler/writers.h"
#include "formats/common/file_kind.h"
#include "formats/onnx/data_files.h"
#include "formats/openvino/openvino.h"
#include "partition/manifest.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

bool is_same_file(const std::string& one, const std::string& other) {
  std::error_code missing;
  return fs::equivalent(one, other, missing);
}

// A manifest that someone else wrote has no hashes.
Names files_of_own_manifest(const std::string& path) {
  const Manifest manifest = read_manifest(path);
  Names names{manifest.source};
  for (const ManifestSegment& segment : manifest.segments) {
    if (segment.model.hash.empty()) return {};
    names.insert(segment.model.file);
    if (segment.data) names.insert(segment.data->file);
    if (segment.context) names.insert(segment.context->file);
  }
  for (const std::string& name : Names(names))
    names.merge(onnx_format::data_files_of(folder_of(path) + "/" + name).names);
  return names;
}

// Empty unless cleave wrote the root.
Names files_named_by(const std::string& root) {
  try {
    if (is_manifest(root)) return files_of_own_manifest(root);
    if (kind_of_file(root) == FileKind::kOpenVinoIr &&
        map_file(root).text().rfind("<cleave_version ") != std::string::npos)
      return {file_name_of(openvino_format::weights_path(root))};
  } catch (const Error&) {
    return {};  // A root that cannot be read vouches for nothing.
  }
  const onnx_format::DataFiles files = onnx_format::data_files_of(root);
  return files.is_written_by_cleave ? files.names : Names{};
}

// Whatever a root claims, its companions lie beside it and are named after it.
Names companions_of(const std::string& root) {
  Names names = files_named_by(root);
  const std::string prefix = fs::path(root).stem().string() + ".";
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with(prefix) || name != file_name_of(name) || name == file_name_of(root);
  });
  return names;
}

}  // namespace

ModelOutput::ModelOutput(const std::string& destination, std::vector<std::string> source_files)
    : destination_(destination),
      source_files_(std::move(source_files)),
      parents_(folder_of(destination)),
      staged_(destination) {
  const bool is_ir = names_an_ir(destination_);
  const std::string weights = is_ir ? openvino_format::weights_path(destination_) : destination_ + ".data";
  for (const std::string& path : {destination_, weights}) {
    if (is_needed_by_source(path))
      fail("writing {} would replace {}, which is part of the source; choose another name", destination_, path);
  }
  if (!is_ir) return;
  // An IR's weights can have no other name, so the user need not wait for the refusal.
  const os::FolderLock lock(folder_of(destination_));
  refuse_unless_free(file_name_of(weights), survey_folder());
}

std::string ModelOutput::data_file_name() const {
  const os::FolderLock lock(folder_of(destination_));
  const Survey survey = survey_folder();
  const std::string root = file_name_of(destination_);
  std::string name = root + ".data";
  for (int number = 1; !is_free(name, survey); ++number) name = format("{}.{}.data", root, number);
  return name;
}

void ModelOutput::commit() {
  staged_.commit([&](const std::vector<std::string>& companions) {
    const Survey survey = survey_folder();
    for (const std::string& name : companions) refuse_unless_free(name, survey);
    return std::vector(survey.replaceable.begin(), survey.replaceable.end());
  });
}

ModelOutput::Survey ModelOutput::survey_folder() const {
  Survey survey{.replaceable = companions_of(destination_)};
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(destination_))) {
    const std::string name = entry.path().filename();
    if (name == file_name_of(destination_) || survey.replaceable.contains(name)) continue;
    // A link to the root, such as latest.onnx, will lead to the new one.
    const bool follows_root =
        entry.is_symlink() && !fs::is_symlink(destination_) && is_same_file(entry.path(), destination_);
    if (!follows_root) survey.named_by_others.merge(onnx_format::data_files_of(entry.path()).names);
  }
  std::erase_if(survey.replaceable, [&](const std::string& name) {
    return survey.named_by_others.contains(name) || is_needed_by_source(beside_root(name));
  });
  return survey;
}

bool ModelOutput::is_free(const std::string& name, const Survey& survey) const {
  if (survey.replaceable.contains(name)) return true;
  std::error_code too_long;
  return !survey.named_by_others.contains(name) && !fs::exists(fs::symlink_status(beside_root(name), too_long));
}

void ModelOutput::refuse_unless_free(const std::string& name, const Survey& survey) const {
  if (is_free(name, survey)) return;
  if (survey.named_by_others.contains(name))
    fail("{} needs the file {}, which another model in that folder names; choose another name", destination_, name);
  fail(
      "writing {} would replace {}, which is no part of an earlier output of that name; remove it or choose another "
      "name",
      destination_, beside_root(name));
}

bool ModelOutput::is_needed_by_source(const std::string& path) const {
  if (source_files_.empty() || is_same_file(source_files_.front(), destination_)) return false;
  return std::ranges::any_of(source_files_, [&](const std::string& file) { return is_same_file(file, path); });
}

std::string ModelOutput::beside_root(const std::string& name) const {
  return fs::path(destination_).replace_filename(name);
}

}  // namespace cleave
