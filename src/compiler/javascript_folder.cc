#include "compiler/javascript_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "compiler/files.h"
#include "formats/onnx/data_files.h"
#include "targets/registry.h"

namespace cleave {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

// "fp16" for model_fp16.onnx
std::string dtype_in_name(const fs::path& model) {
  const std::string stem = model.stem();
  return stem.substr(std::min(stem.size(), plain_stem(model).size() + 1));
}

size_t count_data_files(const fs::path& model) { return onnx_format::data_files_of(model).names.size(); }

void declare_data_files(const fs::path& folder, OrderedJson& settings) {
  OrderedJson& counts = settings["use_external_data_format"] = OrderedJson::object();
  for (const fs::path& file : files_in(folder)) {
    if (has_extension(file.string(), ".onnx")) counts[file.filename().string()] = count_data_files(folder / file);
  }
}

// transformers.js makes a decoder's first, empty cache in the type that the config gives for its precision.
void declare_cache_type(const fs::path& model, OrderedJson& settings) {
  const ReadResult file = onnx_format::read_file(model);
  const Values& inputs = file.model->graph().inputs();
  const auto cache =
      std::ranges::find_if(inputs, [](const Value* input) { return input->label().starts_with("past_key_values"); });
  if (cache == inputs.end()) return;
  OrderedJson& types = settings["kv_cache_dtype"];
  if (types.is_string()) {
    const std::string for_all = types;
    types = OrderedJson::object();
    for (const char* dtype : {"fp32", "fp16", "q8", "int8", "uint8", "q4", "bnb4", "q4f16"}) types[dtype] = for_all;
  }
  types[dtype_in_name(model)] = (*cache)->dtype() == DType::kF16 ? "float16" : "float32";
}

// A page that asks for the device and for no precision then gets the result.
void declare_default_dtype(const FolderPart& part, OrderedJson& settings) {
  OrderedJson& dtypes = settings["device_config"][std::string(target_def(part.options.target).name)]["dtype"];
  if (!dtypes.is_object()) dtypes = OrderedJson::object();
  dtypes[plain_stem(part.result)] = dtype_in_name(part.result);
}

}  // namespace

bool is_for_javascript(const FileSet& files, const std::vector<FolderPart>& parts) {
  const auto is_in_onnx = [](const FolderPart& part) { return part.file.parent_path() == "onnx"; };
  return files.contains("config.json") && std::ranges::all_of(parts, is_in_onnx);
}

void name_results_for_javascript(std::vector<FolderPart>& parts) {
  for (FolderPart& part : parts) {
    std::string dtype(precision_def(target_def(part.options.target), part.options.precision).javascript_dtype);
    const std::string source_dtype = dtype_in_name(part.file);
    if (dtype == "fp16" && source_dtype == "q4") {
      dtype = "q4f16";
    } else if (dtype.empty() || !source_dtype.empty()) {
      continue;
    }
    part.result = part.file.parent_path() / format("{}_{}.onnx", plain_stem(part.file), dtype);
  }
  for (const FolderPart& part : parts) {
    if (std::ranges::count(parts, part.result, &FolderPart::result) > 1)
      fail_usage("two of the models would be written as {}; choose one with --part", part.result.string());
  }
}

void update_javascript_config(const fs::path& folder, const std::vector<FolderPart>& parts) try {
  const auto is_as_before = [&](const FolderPart& part) {
    return part.result == part.file && count_data_files(folder / part.result) == part.data_files.size();
  };
  if (std::ranges::all_of(parts, is_as_before)) return;
  const fs::path path = folder / "config.json";
  OrderedJson config = OrderedJson::parse(map_file(path).text());
  OrderedJson& settings = config["transformers.js_config"];
  declare_data_files(folder, settings);
  for (const FolderPart& part : parts) {
    if (part.result == part.file) continue;
    declare_cache_type(folder / part.result, settings);
    declare_default_dtype(part, settings);
  }
  fs::remove(path);
  write_text(path, config.dump(2) + "\n");
} catch (const nlohmann::json::exception& error) {
  fail("cannot read the folder's config.json: {}", error.what());
}

}  // namespace cleave
