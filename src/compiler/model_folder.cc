// Compiles every model of an exported diffusers pipeline, and copies the rest.
#include <algorithm>
#include <filesystem>
#include <set>

#include "base/strings.h"
#include "cleave/compile.h"
#include "compiler/files.h"
#include "compiler/source.h"
#include "verify/feeds.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

fs::path without_final_slash(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

// Relative to the folder. Hidden ones belong to git or to a download's bookkeeping.
std::set<fs::path> files_in(const fs::path& folder) {
  std::set<fs::path> files;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.insert(entry->path().lexically_relative(folder));
    }
  }
  return files;
}

void check_options(const CompileOptions& options, const fs::path& destination) {
  if (options.edits != Edits{.dims = options.edits.dims, .fp16_io = options.edits.fp16_io})
    fail_usage("the inputs and outputs of a pipeline's models differ, so edit each model by itself");
  if (!options.report.empty()) fail_usage("a report is about one model, so compile that by itself");
  for (const std::string& folder : {options.data, options.expect}) {
    if (!folder.empty() && !fs::is_directory(folder))
      fail_usage("for a pipeline, {} must be a folder with a file for each part, such as unet.npz", folder);
  }
  if (fs::exists(destination) && !(fs::is_directory(destination) && fs::is_empty(destination)))
    fail("{} exists already; remove it or choose another name", destination.string());
}

struct Part {
  fs::path file;
  CompileOptions options;
};

Part plan_part(const Source& source, const fs::path& file, const CompileOptions& shared) {
  Part part{file, shared};
  const std::vector<std::string> names = free_dimensions(source.model().graph());
  std::erase_if(part.options.edits.dims, [&](const auto& dim) { return std::ranges::count(names, dim.first) == 0; });
  const std::string name = (file.has_parent_path() ? *file.begin() : file.stem()).string();
  for (std::string* folder : {&part.options.data, &part.options.expect}) {
    const fs::path arrays = fs::path(*folder) / (name + ".npz");
    *folder = !folder->empty() && fs::exists(arrays) ? arrays.string() : "";
  }
  if (shared.progress) {
    part.options.progress = [&shared, name](std::string_view activity, double share) {
      shared.progress(format("{}: {}", name, activity), share);
    };
  }
  return part;
}

// Leaves in `files` those that are no part of a model.
std::vector<Part> plan_parts(const fs::path& folder, std::set<fs::path>& files, const CompileOptions& options) {
  std::vector<Part> parts;
  for (const fs::path& file : std::set(files)) {
    if (!has_extension(file.string(), ".onnx")) continue;
    const Source source((folder / file).string(), {}, options.source);
    parts.push_back(plan_part(source, file, options));
    for (const std::string& read : source.files())
      files.erase(fs::path(read).lexically_normal().lexically_relative(folder));
  }
  if (parts.empty())
    fail("{} holds no .onnx file; export the pipeline first, as with `optimum-cli export onnx`", folder.string());
  for (const auto& [name, size] : options.edits.dims) {
    const auto has_it = [&name = name](const Part& part) { return part.options.edits.dims.contains(name); };
    if (std::ranges::none_of(parts, has_it)) fail("no model of the pipeline has a dimension \"{}\"", name);
  }
  return parts;
}

}  // namespace

bool is_pipeline(const std::string& path) {
  std::error_code unreadable;
  return fs::exists(fs::path(path) / "model_index.json", unreadable);
}

std::vector<CompileReport> compile_pipeline(const std::string& folder, const CompileOptions& options) {
  if (!is_pipeline(folder)) fail("{} is not a diffusers pipeline: it has no model_index.json", folder);
  const fs::path source = without_final_slash(folder);
  const fs::path destination =
      without_final_slash(options.output.empty() ? source.string() + ".cleave" : options.output);
  check_options(options, destination);
  std::set<fs::path> others = files_in(source);
  std::vector<Part> parts = plan_parts(source, others, options);

  const TemporaryFolder staging(destination.parent_path().string());
  const auto staged = [&](const fs::path& file) {
    fs::path path = fs::path(staging.file("pipeline")) / file;
    create_folder(path.parent_path().string());
    return path;
  };
  std::vector<CompileReport> reports;
  for (Part& part : parts) {
    part.options.output = staged(part.file).string();
    try {
      reports.push_back(compile((source / part.file).string(), part.options));
    } catch (const MismatchError& error) {
      throw MismatchError(format("{}: {}", part.file.string(), error.what()));
    }
    reports.back().output = (destination / part.file).string();
  }
  for (const fs::path& file : others) fs::copy_file(source / file, staged(file), fs::copy_options::skip_existing);
  fs::rename(staging.file("pipeline"), destination);
  return reports;
}

}  // namespace cleave
