#include "compiler/folder_contents.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "base/error.h"
#include "base/links.h"
#include "base/regex.h"
#include "base/strings.h"
#include "compiler/files.h"
#include "compiler/genai_folder.h"
#include "compiler/hub.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

bool is_onnx_file(const fs::path& file) { return has_extension(file.string(), ".onnx"); }

bool is_variant(const fs::path& file, const FileSet& files) {
  const std::string stem = plain_stem(file);
  return stem != file.stem() && files.contains(file.parent_path() / (stem + ".onnx"));
}

// The later modules of a sentence-transformers model, such as 2_Dense, need theirs with any back end.
bool holds_other_frameworks_weights(const fs::path& file) {
  static const auto is_weights =
      any_pattern_occurs({R"(\.(safetensors|h5|msgpack|ot|pt|pth|ckpt|gguf|tflite)(\.index\.json)?$)",
                          R"(model[^/]*\.bin(\.index\.json)?$)", "^(openvino|coreml)/"});
  static const auto is_in_module = any_pattern_occurs({"^[0-9]+_[A-Za-z]+/"});
  return is_weights(file.string()) && !is_in_module(file.string());
}

FileSet needed_of(FileSet files, const FileSet& models) {
  FileSet other_models;
  for (const fs::path& file : files) {
    if (is_onnx_file(file) && !models.contains(file)) other_models.insert(file);
  }
  std::erase_if(files, [&](const fs::path& file) {
    // A data file's name starts with its model's.
    const auto is_part_of = [&](const fs::path& model) { return file.string().starts_with(model.string()); };
    return holds_other_frameworks_weights(file) || std::ranges::any_of(other_models, is_part_of);
  });
  return files;
}

std::string shell_quoted(const std::string& word) {
  static const auto is_plain = any_pattern_occurs({"^[A-Za-z0-9_./][A-Za-z0-9_./-]*$"});
  return is_plain(word) ? word : "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'";
}

[[noreturn]] void advise_export(const std::string& name, const FileSet& files) {
  const bool is_on_hub = names_hub_model(name);
  const std::string model = is_on_hub ? hub_repository(name) : name;
  const std::string folder = is_on_hub ? fs::path(model).filename().string() : beside_model(name, "");
  std::string command =
      format("optimum-cli export onnx --model {} {}", shell_quoted(model), shell_quoted(folder + "-onnx"));
  // sentence-transformers wants just the transformer, beside the folder's other modules.
  if (files.contains("modules.json")) {
    command = format("optimum-cli export onnx --model {} --library-name transformers --task feature-extraction {}",
                     shell_quoted(folder), shell_quoted(folder + "/onnx"));
    if (is_on_hub)
      command = format("hf download {} --local-dir {} && {}", shell_quoted(model), shell_quoted(folder), command);
  }
  fail("{} has no ONNX file. This command exports it:\n  {}", name, command);
}

}  // namespace

std::string plain_stem(const fs::path& model) {
  static const auto is_ending =
      any_pattern_occurs({"^_(fp16|bf16|quantized|optimized|u?int8|q[248](f16)?|bnb4|O[1-4]|qu?int8_[a-z0-9_]+)$"});
  std::string stem = model.stem();
  for (size_t cut = stem.find('_'); cut != std::string::npos; cut = stem.find('_', cut + 1)) {
    if (is_ending(stem.substr(cut))) return stem.substr(0, cut);
  }
  return stem;
}

bool is_model_folder(const std::string& path) {
  std::error_code unreadable;
  const auto has = [&](const char* name) { return fs::exists(fs::path(path) / name, unreadable); };
  if (!fs::is_directory(path, unreadable)) return false;
  if (has("model_index.json") || has(kGenaiConfig)) return true;
  if (has("saved_model.pb") || has("saved_model.pbtxt")) return false;
  const auto holds_model = [&](const fs::path& folder) {
    return std::ranges::any_of(fs::directory_iterator(folder, unreadable), [](const fs::directory_entry& entry) {
      return is_onnx_file(entry.path()) || entry.path().extension() == ".safetensors";
    });
  };
  return has("config.json") || has("modules.json") || holds_model(path) || holds_model(fs::path(path) / "onnx");
}

FileSet files_in(const fs::path& folder) {
  constexpr int kDeepestFolder = 16;
  FileSet files;
  for (auto entry = fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink);
       entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    if (is_hidden(path)) {
      entry.disable_recursion_pending();
      continue;
    }
    if (!lies_with_model(path, folder)) refuse_link(path);
    if (!entry->exists()) fail("{} is a link to nothing", path.string());
    if (entry.depth() > kDeepestFolder) fail("the links in {} go round in a circle", folder.string());
    if (entry->is_regular_file()) files.insert(path.lexically_relative(folder));
  }
  return files;
}

FileSet choose_models(const FileSet& files, const std::vector<std::string>& patterns, const std::string& name) {
  std::vector<std::string> all;
  std::ranges::copy_if(files, std::back_inserter(all), is_onnx_file);
  if (all.empty()) advise_export(name, files);
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(all, any_pattern_occurs({pattern})))
      fail("--part {} matches no model of {}, which has {}", pattern, name, join(all, ", "));
  }
  const auto is_named = any_pattern_occurs(patterns);
  FileSet chosen;
  for (const std::string& file : all) {
    if (patterns.empty() ? !is_variant(file, files) : is_named(file)) chosen.insert(file);
  }
  return chosen;
}

ModelFolder open_model_folder(const std::string& name, const std::vector<std::string>& patterns) {
  if (!names_hub_model(name)) {
    const fs::path path = without_final_slash(name);
    return {path, files_in(path)};
  }
  const std::vector<std::string> listed = list_hub_files(name);
  FileSet files(listed.begin(), listed.end());
  std::erase_if(files, [](const fs::path& file) { return std::ranges::any_of(file, is_hidden); });
  files = needed_of(files, choose_models(files, patterns, name));
  const fs::path path = fetch_hub_files(name, {files.begin(), files.end()});
  // The cache may hold more of the model, from other programs.
  FileSet present = files_in(path);
  std::erase_if(present, [&](const fs::path& file) { return !files.contains(file); });
  return {path, present};
}

std::string model_file_of(const std::string& path) {
  if (is_genai_folder(path)) return fs::path(path) / decoder_in(path);
  if (!names_hub_model(path) && !is_model_folder(path)) return path;
  const ModelFolder folder = open_model_folder(path);
  if (is_genai_folder(folder.path)) return model_file_of(folder.path);
  const FileSet models = choose_models(folder.files, {}, path);
  const fs::path place = names_hub_model(path) ? folder.path : fs::path(path);
  if (models.size() > 1)
    fail("{} has {} models, so name one of them, such as {}", path, models.size(), (place / *models.begin()).string());
  return place / *models.begin();
}

}  // namespace cleave
