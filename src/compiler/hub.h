// Models on the Hugging Face Hub, named hf:OWNER/NAME or hf:OWNER/NAME@REVISION. Python's huggingface_hub fetches them,
// with its own cache, token and settings.
#pragma once

#include <string>
#include <vector>

namespace cleave {

// False for a file or folder that really has such a name.
bool names_hub_model(const std::string& name);
// OWNER/NAME
std::string hub_repository(const std::string& name);

std::vector<std::string> list_hub_files(const std::string& name);
// Returns the folder in the cache that then has them.
std::string fetch_hub_files(const std::string& name, const std::vector<std::string>& files);

}  // namespace cleave
