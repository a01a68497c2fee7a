#include "compiler/folder_plan.h"

#include <algorithm>

#include "base/strings.h"
#include "compiler/files.h"
#include "compiler/genai_folder.h"
#include "compiler/source.h"
#include "targets/registry.h"
#include "verify/feeds.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;

void check_shared_options(const CompileOptions& options) {
  if (options.edits != Edits{.dims = options.edits.dims, .fp16_io = options.edits.fp16_io})
    fail_usage("the inputs and outputs of a pipeline's models differ, so edit each model by itself");
  if (!options.report.empty()) fail_usage("a report is about one model, so compile that by itself");
  for (const std::string& folder : {options.data, options.expect}) {
    if (!folder.empty() && !fs::is_directory(folder))
      fail_usage("for a pipeline, {} must be a folder with a file for each part, such as unet.npz", folder);
  }
}

void check_genai_options(const CompileOptions& options) {
  const Edits& edits = options.edits;
  if (edits != Edits{.fp16_io = edits.fp16_io, .last_logits = edits.last_logits, .fp16_cache = edits.fp16_cache})
    fail_usage(
        "onnxruntime-genai needs the decoder's inputs and outputs as they are; only --last-logits, --fp16-cache and "
        "--fp16-io may change them");
  const FileFormat& format = *target_def(options.target).format;
  if (&format != default_target().format) fail_usage("onnxruntime-genai does not open {}", format.name);
}

// "unet" for unet/model.onnx, and "encoder_model" for onnx/encoder_model.onnx
std::string part_name(const fs::path& file) {
  return file.has_parent_path() && *file.begin() != "onnx" ? *file.begin() : file.stem();
}

void refuse_unused_arrays(const std::string& folder, const std::vector<FolderPart>& parts) {
  if (folder.empty()) return;
  std::vector<std::string> names(parts.size());
  std::ranges::transform(parts, names.begin(), [](const FolderPart& part) { return part_name(part.file) + ".npz"; });
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!is_hidden(name) && std::ranges::count(names, entry.is_directory() ? name + ".npz" : name) == 0)
      fail("{} is for no part of the pipeline{}", entry.path().string(), suggest(name, names));
  }
}

// With onnxruntime-genai the precision, the data and the report are the decoder's. Any other part, such as one for
// pictures, stays float32.
FolderPart plan_side_part(const fs::path& file, const CompileOptions& shared) {
  return {file,
          {.target = shared.target,
           .source = shared.source,
           .verify = shared.verify,
           .strict = shared.strict,
           .threads = shared.threads,
           .disable = shared.disable,
           .progress = shared.progress,
           .weights = shared.weights,
           .require_kernels = shared.require_kernels}};
}

FolderPart plan_one_of_several(const Source& source, const fs::path& file, const CompileOptions& shared) {
  FolderPart part{file, shared};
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

}  // namespace

std::vector<FolderPart> plan_parts(const ModelFolder& folder, const std::string& name, const CompileOptions& options) {
  const bool is_genai = is_genai_folder(folder.path);
  const fs::path decoder = is_genai ? decoder_in(folder.path) : "";
  if (is_genai) check_genai_options(options);
  if (is_genai && !folder.files.contains(decoder))
    fail("{} has no {}, which {} names", name, decoder.string(), kGenaiConfig);
  FileSet models = choose_models(folder.files, options.parts, name);
  if (is_genai && options.parts.empty()) models.insert(decoder);
  // A pipeline's data is named by part, however few it has.
  const bool has_several = !is_genai && (models.size() > 1 || folder.files.contains("model_index.json"));
  if (has_several) check_shared_options(options);

  std::vector<FolderPart> parts;
  for (const fs::path& file : models) {
    const Source source((folder.path / file).string(), {}, options.source);
    if (has_several) {
      parts.push_back(plan_one_of_several(source, file, options));
    } else {
      parts.push_back(is_genai && file != decoder ? plan_side_part(file, options) : FolderPart{file, options});
    }
    for (const std::string& read : source.files())
      parts.back().data_files.insert(fs::path(read).lexically_normal().lexically_relative(folder.path));
    parts.back().data_files.erase(file);
  }
  if (!has_several) return parts;
  for (const auto& [dimension, size] : options.edits.dims) {
    const auto has_it = [&wanted = dimension](const FolderPart& part) {
      return part.options.edits.dims.contains(wanted);
    };
    if (std::ranges::none_of(parts, has_it)) fail("no model of the pipeline has a dimension \"{}\"", dimension);
  }
  refuse_unused_arrays(options.data, parts);
  refuse_unused_arrays(options.expect, parts);
  return parts;
}

}  // namespace cleave
