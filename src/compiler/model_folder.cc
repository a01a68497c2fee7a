// Compiles a model's folder into one that the same library opens.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "compiler/compilation.h"
#include "compiler/deployment.h"
#include "compiler/files.h"
#include "compiler/folder_plan.h"
#include "compiler/genai_folder.h"
#include "compiler/hub.h"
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
        others_(files_to_copy()),
        parents_(destination_.parent_path()),
        staging_(destination_.parent_path()) {}

  std::vector<CompileReport> run() {
    // onnxruntime-genai refuses a library that lies, or leads, outside the folder.
    const bool names_library = is_genai_ && &target_ == &default_target();
    const std::string library = names_library || options_.copy_kernels ? file_name_of(kernel_library_path()) : "";
    // Before the long work, since it may refuse the config.
    if (names_library) write_text(staged(kGenaiConfig), config_with_library(source_.path, library));
    for (const FolderPart& part : parts_) compile_part(part);
    if (target_.format == &kOnnxFile && options_.weights != WeightPlace::kInside) share_weights();
    if (!library.empty()) copy_contents(kernel_library_path(), staged(library));
    for (CompileReport& report : reports_) {
      report.brings_kernels = names_library;
      if (!library.empty()) report.kernels_copy = destination_ / library;
    }
    for (const fs::path& file : others_) {
      if (!fs::exists(staged(file))) copy_contents(source_.path / file, staged(file));
    }
    if (is_for_javascript() && target_.format == &kOnnxFile) declare_data_files();
    commit();
    return std::move(reports_);
  }

 private:
  // A model that is only copied keeps its weights, even if a compiled one read them too.
  FileSet files_to_copy() const {
    FileSet files = source_.files;
    for (const FolderPart& part : parts_) {
      files.erase(part.file);
      for (const fs::path& data : part.data_files) files.erase(data);
    }
    for (const fs::path& file : FileSet(files)) {
      if (!has_extension(file.string(), ".onnx")) continue;
      for (const std::string& name : onnx_format::data_files_of(source_.path / file).names) {
        const fs::path data = (file.parent_path() / name).lexically_normal();
        if (source_.files.contains(data)) files.insert(data);
      }
    }
    return files;
  }

  fs::path root() const { return staging_.file("folder"); }
  fs::path staged(const fs::path& file) const {
    create_folder((root() / file).parent_path());
    return root() / file;
  }

  // transformers.js reads this layout, and opens a data file only if the config says that there is one.
  bool is_for_javascript() const {
    const auto is_in_onnx = [](const FolderPart& part) { return part.file.parent_path() == "onnx"; };
    return source_.files.contains("config.json") && std::ranges::all_of(parts_, is_in_onnx);
  }

  bool keeps_weights_inside(const FolderPart& part) const {
    // Weights of 16 bits may double, and must still fit.
    constexpr uint64_t kLargestSource = 1'000'000'000;
    return is_for_javascript() && target_.format == &kOnnxFile && part.data_files.empty() &&
           fs::file_size(source_.path / part.file) < kLargestSource;
  }

  // The name, with a number if a file that is copied has it.
  fs::path free_name(const fs::path& file) const {
    fs::path name = file;
    for (int number = 1; others_.contains(name); ++number) name = format("{}.{}", file.string(), number);
    return name;
  }

  // Optimum and transformers.js fetch MODEL.onnx_data with a model.
  fs::path data_file_of(const FolderPart& part) const {
    return free_name(part.file.string() + (is_genai_ ? ".data" : "_data"));
  }

  void compile_part(const FolderPart& part) {
    CompileOptions options = part.options;
    options.output = staged(part.file);
    if (target_.format != &kOnnxFile)
      options.output = fs::path(options.output).replace_extension(target_.format->ending);
    options.copy_kernels = false;
    if (options.weights == WeightPlace::kAutomatic && keeps_weights_inside(part))
      options.weights = WeightPlace::kInside;
    try {
      reports_.push_back(compile_for(target_, source_.path / part.file, options, data_file_of(part).filename()));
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
    std::vector<std::pair<const Model*, std::string>> models;
    for (const size_t index : indices) {
      const std::string path = staged(parts_[index].file);
      files.push_back(onnx_format::read_file(path, {.keep_cleave_operators = true}));
      models.emplace_back(files.back().model.get(), path);
      // The mappings keep the contents.
      for (const std::string& read : files.back().files) fs::remove(read);
    }
    if (fs::exists(staged(data))) fail("two sets of models would keep their weights in {}", data.string());
    onnx_format::write_with_shared_weights(models, staged(data));
    for (const size_t index : indices) {
      const fs::path path = staged(parts_[index].file);
      reports_[index].after.file_bytes = fs::file_size(path) + fs::file_size(staged(data));
      remove_bodies_if_required(path, reports_[index]);
    }
  }

  void declare_data_files() const try {
    const auto count_data_files = [](const fs::path& model) { return onnx_format::data_files_of(model).names.size(); };
    const auto has_as_many = [&](const FolderPart& part) {
      return count_data_files(staged(part.file)) == part.data_files.size();
    };
    if (std::ranges::all_of(parts_, has_as_many)) return;
    auto config = nlohmann::ordered_json::parse(map_file(source_.path / "config.json").text());
    auto& counts = config["transformers.js_config"]["use_external_data_format"] = nlohmann::ordered_json::object();
    for (const fs::path& file : source_.files) {
      if (has_extension(file.string(), ".onnx")) counts[file.filename().string()] = count_data_files(staged(file));
    }
    fs::remove(staged("config.json"));
    write_text(staged("config.json"), config.dump(2) + "\n");
  } catch (const nlohmann::json::exception& error) {
    fail("cannot read {}: {}", (source_.path / "config.json").string(), error.what());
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
