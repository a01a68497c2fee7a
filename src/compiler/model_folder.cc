// Compiles a model's folder into one that the same library opens.
#include <algorithm>
#include <map>

#include "base/output.h"
#include "compiler/compilation.h"
#include "compiler/files.h"
#include "compiler/folder_plan.h"
#include "compiler/genai_folder.h"
#include "compiler/hub.h"
#include "compiler/javascript_folder.h"
#include "formats/onnx/data_files.h"
#include "formats/onnx/onnx.h"
#include "runtime/libraries.h"
#include "targets/onnx/target.h"
#include "targets/registry.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

fs::path destination_for(const std::string& name, const CompileOptions& options) {
  const fs::path source = names_hub_model(name) ? fs::path(hub_repository(name)).filename() : without_final_slash(name);
  fs::path destination = without_final_slash(options.output.empty() ? source.string() + ".cleave" : options.output);
  if (fs::exists(destination) && !(fs::is_directory(destination) && fs::is_empty(destination)))
    fail("{} exists already; remove it or choose another name", destination.string());
  return destination;
}

class FolderCompilation {
 public:
  FolderCompilation(const std::string& name, const CompileOptions& options)
      : options_(options),
        target_(target_def(options.target)),
        destination_(destination_for(name, options)),
        source_(open_model_folder(name, options.parts)),
        is_genai_(is_genai_folder(source_.path)),
        parts_(plan_parts(source_, name, options)),
        is_for_javascript_(target_.format == &kOnnxFile && is_for_javascript(source_.files, parts_)),
        others_(place_results()),
        parents_(destination_.parent_path()),
        staging_(destination_.parent_path()) {}

  std::vector<CompileReport> run() {
    // onnxruntime-genai refuses a library that lies, or leads, outside the folder.
    const bool names_library = is_genai_ && &target_ == &default_target();
    const std::string library = names_library || options_.copy_kernels ? file_name_of(kernel_library_path()) : "";
    // Before the long work, since it may refuse the config.
    if (names_library) write_text(staged(kGenaiConfig), config_with_library(source_.path, library));
    if (is_genai_ && !target_.genai_provider.empty())
      write_text(staged(kGenaiConfig), config_with_provider(source_.path, std::string(target_.genai_provider)));
    for (const FolderPart& part : parts_) compile_part(part);
    if (target_.format == &kOnnxFile && options_.weights != WeightPlace::kInside && !is_for_javascript_)
      share_weights();
    if (!library.empty()) copy_contents(kernel_library_path(), staged(library));
    for (CompileReport& report : reports_) {
      report.brings_kernels = names_library;
      if (!library.empty()) report.kernels_copy = destination_ / library;
    }
    for (const fs::path& file : others_) {
      if (!fs::exists(staged(file))) copy_contents(source_.path / file, staged(file));
    }
    if (is_for_javascript_) update_javascript_config(root(), parts_);
    commit();
    return std::move(reports_);
  }

 private:
  FileSet data_files_of(const fs::path& model) const {
    FileSet files;
    for (const std::string& name : onnx_format::data_files_of(source_.path / model).names) {
      const fs::path data = (model.parent_path() / name).lexically_normal();
      if (source_.files.contains(data)) files.insert(data);
    }
    return files;
  }

  // Returns the files that are copied. A model among them keeps its weights, even if a replaced one read them too.
  FileSet place_results() {
    if (is_for_javascript_) name_results_for_javascript(parts_);
    FileSet files = source_.files;
    for (const FolderPart& part : parts_) {
      files.erase(part.result);
      for (const fs::path& data : part.result == part.file ? part.data_files : data_files_of(part.result))
        files.erase(data);
    }
    for (const fs::path& file : FileSet(files)) {
      if (has_extension(file.string(), ".onnx")) files.merge(data_files_of(file));
    }
    return files;
  }

  fs::path root() const { return staging_.file("folder"); }
  fs::path staged(const fs::path& file) const {
    create_folder((root() / file).parent_path());
    return root() / file;
  }

  bool keeps_weights_inside(const FolderPart& part) const {
    // Weights of 16 bits may double, and must still fit.
    constexpr uint64_t kLargestSource = 1'000'000'000;
    return is_for_javascript_ && part.data_files.empty() && fs::file_size(source_.path / part.file) < kLargestSource;
  }

  // The name, with a number if a file that is copied has it.
  fs::path free_name(const fs::path& file) const {
    fs::path name = file;
    for (int number = 1; others_.contains(name); ++number) name = format("{}.{}", file.string(), number);
    return name;
  }

  // Optimum and transformers.js fetch MODEL.onnx_data with a model.
  onnx_format::DataFileLayout data_file_of(const FolderPart& part) const {
    const fs::path file = free_name(part.result.string() + (is_genai_ ? ".data" : "_data"));
    return {file.filename(), is_for_javascript_ ? kLargestBrowserFile : UINT64_MAX};
  }

  void compile_part(const FolderPart& part) {
    CompileOptions options = part.options;
    options.output = staged(part.result);
    if (target_.format != &kOnnxFile)
      options.output = fs::path(options.output).replace_extension(target_.format->ending);
    options.copy_kernels = false;
    if (options.weights == WeightPlace::kAutomatic && keeps_weights_inside(part))
      options.weights = WeightPlace::kInside;
    try {
      reports_.push_back(compile_for(target_, source_.path / part.file, options, data_file_of(part)));
    } catch (const MismatchError& error) {
      throw MismatchError(format("{}: {}", part.file.string(), error.what()));
    }
    reports_.back().output = destination_ / fs::path(options.output).lexically_relative(root());
  }

  // Parts that read one data file get one again, under its name.
  void share_weights() {
    std::map<fs::path, std::vector<size_t>> readers;
    for (size_t index = 0; index < parts_.size(); ++index) {
      for (const fs::path& data : parts_[index].data_files) {
        if (data.parent_path() == parts_[index].file.parent_path()) readers[data].push_back(index);
      }
    }
    std::set<size_t> placed;
    for (auto& [data, indices] : readers) {
      std::erase_if(indices, [&](size_t index) { return placed.contains(index); });
      if (indices.size() < 2) continue;
      placed.insert(indices.begin(), indices.end());
      merge_weights(indices, free_name(data));
    }
  }

  void merge_weights(const std::vector<size_t>& indices, const fs::path& data) {
    std::vector<ReadResult> files;
    std::vector<onnx_format::SharingModel> models;
    for (const size_t index : indices) {
      const std::string path = staged(parts_[index].file);
      files.push_back(onnx_format::read_file(path, {.keep_cleave_operators = true}));
      models.push_back({files.back().model.get(), path, reports_[index].requires_kernels});
      // The mappings keep the contents.
      for (const std::string& read : files.back().files) fs::remove(read);
    }
    if (fs::exists(staged(data))) fail("two sets of models would keep their weights in {}", data.string());
    onnx_format::write_with_shared_weights(models, staged(data));
    for (const size_t index : indices) {
      const fs::path path = staged(parts_[index].file);
      reports_[index].after.file_bytes = fs::file_size(path) + fs::file_size(staged(data));
    }
  }

  void commit() const {
    // The destination is absent or empty, unless another compile has filled it meanwhile.
    if (fs::exists(destination_)) fs::permissions(root(), fs::status(destination_).permissions());
    std::error_code error;
    fs::rename(root(), destination_, error);
    if (error) fail("cannot write {}: {}", destination_.string(), error.message());
  }

  const CompileOptions& options_;
  const TargetDef& target_;
  fs::path destination_;
  ModelFolder source_;
  bool is_genai_;
  std::vector<FolderPart> parts_;
  bool is_for_javascript_;
  FileSet others_;
  NewFolders parents_;
  TemporaryFolder staging_;
  std::vector<CompileReport> reports_;
};

}  // namespace

bool is_pipeline(const std::string& path) { return names_hub_model(path) || is_model_folder(path); }

std::vector<CompileReport> compile_pipeline(const std::string& folder, const CompileOptions& options) {
  if (!is_pipeline(folder)) fail("{} is not a pipeline: it has neither a library's config nor an ONNX file", folder);
  return FolderCompilation(folder, options).run();
}

}  // namespace cleave
