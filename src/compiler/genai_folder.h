// A model's folder for onnxruntime-genai, which genai_config.json describes.
#pragma once

#include <string>

namespace cleave {

inline constexpr const char* kGenaiConfig = "genai_config.json";

bool is_genai_folder(const std::string& path);

// The decoder's file, relative to the folder. Throws Error if the config is damaged, or names none inside the folder.
std::string decoder_in(const std::string& folder);

// The folder's config, with this file of the folder as each session's library of operators. Throws Error if it names
// another already, or asks for a provider other than the CPU's.
std::string config_with_library(const std::string& folder, const std::string& library);

// The folder's config, in which each session asks for the provider. It keeps any options that it has for that.
std::string config_with_provider(const std::string& folder, const std::string& provider);

}  // namespace cleave
