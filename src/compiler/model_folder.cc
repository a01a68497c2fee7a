// Compiles every model in the folder of a diffusers pipeline or for onnxruntime-genai, and copies the rest.
#include <algorithm>
#include <filesystem>
#include <set>

#include "base/links.h"
#include "base/strings.h"
#include "cleave/compile.h"
#include "compiler/files.h"
#include "compiler/genai_folder.h"
#include "compiler/source.h"
#include "runtime/libraries.h"
#include "targets/registry.h"
#include "verify/feeds.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

fs::path without_final_slash(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

// Hidden files belong to git or to a download's bookkeeping.
bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

// Relative to the folder. A subfolder that is a link counts as a copy of what it leads to.
std::set<fs::path> files_in(const fs::path& folder) {
  constexpr int kDeepestFolder = 16;
  std::set<fs::path> files;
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

void check_diffusers_options(const CompileOptions& options) {
  if (options.edits != Edits{.dims = options.edits.dims, .fp16_io = options.edits.fp16_io})
    fail_usage("the inputs and outputs of a pipeline's models differ, so edit each model by itself");
  if (!options.report.empty()) fail_usage("a report is about one model, so compile that by itself");
  for (const std::string& folder : {options.data, options.expect}) {
    if (!folder.empty() && !fs::is_directory(folder))
      fail_usage("for a pipeline, {} must be a folder with a file for each part, such as unet.npz", folder);
  }
}

void check_genai_options(const CompileOptions& options) {
  if (options.edits != Edits{.last_logits = options.edits.last_logits})
    fail_usage(
        "onnxruntime-genai needs the decoder's inputs and outputs as they are; only --last-logits may change them");
  const FileFormat& format = *target_def(options.target).format;
  if (&format != default_target().format) fail_usage("onnxruntime-genai does not open {}", format.name);
}

struct Part {
  fs::path file;
  CompileOptions options;
};

// "unet" for unet/model.onnx
std::string part_name(const fs::path& file) { return file.has_parent_path() ? *file.begin() : file.stem(); }

void refuse_unused_arrays(const std::string& folder, const std::vector<Part>& parts) {
  if (folder.empty()) return;
  std::vector<std::string> names(parts.size());
  std::ranges::transform(parts, names.begin(), [](const Part& part) { return part_name(part.file) + ".npz"; });
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!is_hidden(name) && std::ranges::count(names, entry.is_directory() ? name + ".npz" : name) == 0)
      fail("{} is for no part of the pipeline{}", entry.path().string(), suggest(name, names));
  }
}

// The precision, the data and the report are the decoder's. Any other part, such as one for pictures, stays float32.
Part plan_genai_part(const fs::path& file, bool is_decoder, const CompileOptions& shared) {
  if (is_decoder) return {file, shared};
  return {file,
          {.target = shared.target,
           .source = shared.source,
           .verify = shared.verify,
           .strict = shared.strict,
           .threads = shared.threads,
           .disable = shared.disable,
           .progress = shared.progress}};
}

Part plan_diffusers_part(const Source& source, const fs::path& file, const CompileOptions& shared) {
  Part part{file, shared};
  const std::vector<std::string> names = free_dimensions(source.model().graph());
  std::erase_if(part.options.edits.dims, [&](const auto& dim) { return std::ranges::count(names, dim.first) == 0; });
  const std::string name = part_name(file);
  for (std::string* folder : {&part.options.data, &part.options.expect}) {
    fs::path arrays = fs::path(*folder) / name;
    if (!fs::is_directory(arrays)) arrays += ".npz";
    *folder = !folder->empty() && fs::exists(arrays) ? arrays.string() : "";
  }
  if (part.options.data.empty() && precision_def(target_def(shared.target), shared.precision).needs_data)
    fail_usage("--data needs samples for each part, and has neither {0}.npz nor a folder {0}", name);
  if (shared.progress) {
    part.options.progress = [&shared, name](std::string_view activity, double share) {
      shared.progress(format("{}: {}", name, activity), share);
    };
  }
  return part;
}

// Leaves in `files` those that are no part of a model.
std::vector<Part> plan_parts(const fs::path& folder, std::set<fs::path>& files, const CompileOptions& options) {
  const std::optional<fs::path> decoder = is_genai_folder(folder) ? std::optional(decoder_in(folder)) : std::nullopt;
  if (decoder && !files.contains(*decoder))
    fail("{} has no {}, which {} names", folder.string(), decoder->string(), kGenaiConfig);
  std::vector<Part> parts;
  for (const fs::path& file : std::set(files)) {
    if (!has_extension(file.string(), ".onnx")) continue;
    const Source source((folder / file).string(), {}, options.source);
    parts.push_back(decoder ? plan_genai_part(file, file == *decoder, options)
                            : plan_diffusers_part(source, file, options));
    for (const std::string& read : source.files())
      files.erase(fs::path(read).lexically_normal().lexically_relative(folder));
  }
  if (parts.empty())
    fail("{} holds no .onnx file; export the pipeline first, as with `optimum-cli export onnx`", folder.string());
  if (decoder) return parts;
  for (const auto& [name, size] : options.edits.dims) {
    const auto has_it = [&name = name](const Part& part) { return part.options.edits.dims.contains(name); };
    if (std::ranges::none_of(parts, has_it)) fail("no model of the pipeline has a dimension \"{}\"", name);
  }
  refuse_unused_arrays(options.data, parts);
  refuse_unused_arrays(options.expect, parts);
  return parts;
}

}  // namespace

bool is_pipeline(const std::string& path) {
  std::error_code unreadable;
  return fs::exists(fs::path(path) / "model_index.json", unreadable) || is_genai_folder(path);
}

std::vector<CompileReport> compile_pipeline(const std::string& folder, const CompileOptions& options) {
  if (!is_pipeline(folder)) fail("{} is not a pipeline: it has neither model_index.json nor {}", folder, kGenaiConfig);
  const fs::path source = without_final_slash(folder);
  const fs::path destination =
      without_final_slash(options.output.empty() ? source.string() + ".cleave" : options.output);
  const bool is_genai = is_genai_folder(source);
  is_genai ? check_genai_options(options) : check_diffusers_options(options);
  if (fs::exists(destination) && !(fs::is_directory(destination) && fs::is_empty(destination)))
    fail("{} exists already; remove it or choose another name", destination.string());
  // Before the long work, since it may refuse the config.
  const bool has_kernels = is_genai && &target_def(options.target) == &default_target();
  const std::string library = has_kernels ? file_name_of(kernel_library_path()) : "";
  const std::string config = has_kernels ? config_with_library(source, library) : "";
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
    reports.back().brings_kernels = has_kernels;
  }
  if (has_kernels) {
    // onnxruntime-genai refuses a library that lies, or leads, outside the folder.
    copy_contents(kernel_library_path(), staged(library));
    write_text(staged(kGenaiConfig), config);
  }
  for (const fs::path& file : others) fs::copy_file(source / file, staged(file), fs::copy_options::skip_existing);
  // The destination is absent or empty, unless another compile has filled it meanwhile.
  if (fs::exists(destination)) fs::permissions(staging.file("pipeline"), fs::status(destination).permissions());
  std::error_code error;
  fs::rename(staging.file("pipeline"), destination, error);
  if (error) fail("cannot write {}: {}", destination.string(), error.message());
  return reports;
}

}  // namespace cleave
