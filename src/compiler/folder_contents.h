// What a model's folder holds, as Hugging Face's libraries and onnxruntime-genai lay it out.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace cleave {

// Relative to their folder.
using FileSet = std::set<std::filesystem::path>;

// The model's name without the ending by which exporters name its other precisions and optimisation levels.
std::string plain_stem(const std::filesystem::path& model);

// Whether the folder has such a library's config or ONNX files.
bool is_model_folder(const std::string& path);

// A subfolder that is a link counts as a copy of what it leads to. Throws Error for a link that leaves the model.
FileSet files_in(const std::filesystem::path& folder);

// The ONNX files that a pattern matches. Without patterns, those that are no variant of another, as model_fp16.onnx is
// of model.onnx. Throws Error if there are none, with the command that exports `name`.
FileSet choose_models(const FileSet& files, const std::vector<std::string>& patterns, const std::string& name);

// A model's folder on this machine. That of a name on the Hub has only what is needed of it.
struct ModelFolder {
  std::filesystem::path path;
  FileSet files;
};
ModelFolder open_model_folder(const std::string& name, const std::vector<std::string>& patterns = {});

// The one model of a folder, or its decoder for onnxruntime-genai. Any other path is returned as it is.
std::string model_file_of(const std::string& path);

}  // namespace cleave
