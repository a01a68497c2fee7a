// A model's folder as transformers.js reads it.
#pragma once

#include "compiler/folder_plan.h"

namespace cleave {

// Chrome's largest buffer is a little under 2 GiB.
inline constexpr uint64_t kLargestBrowserFile = 2'000'000'000;

// It has a config.json, and its models in onnx/.
bool is_for_javascript(const FileSet& files, const std::vector<FolderPart>& parts);

// transformers.js finds a precision by its file's name, as in model_fp16.onnx.
void name_results_for_javascript(std::vector<FolderPart>& parts);

// Makes the config of the finished folder say how many data files each model has, and which precision the results have.
// A config that says so already stays as it is.
void update_javascript_config(const std::filesystem::path& folder, const std::vector<FolderPart>& parts);

}  // namespace cleave
