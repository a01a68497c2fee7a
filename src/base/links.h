// Keeps symbolic links from bringing a file from elsewhere into a model.
#pragma once

#include <string>

namespace cleave {

// Whether `file`, with every link resolved, lies with the model that the user named: under its folder, or in the blobs
// of the Hugging Face cache that holds it. `model` is a file or a folder. A model that is itself a link has two
// folders: that of the link, and that of the file behind it.
bool lies_with_model(const std::string& file, const std::string& model);

[[noreturn]] void refuse_link(const std::string& file);

}  // namespace cleave
