#include "compiler/javascript_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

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

// transformers.js reads a device's own settings in place of those for all devices.
std::vector<OrderedJson*> places_of(const char* key, OrderedJson& settings) {
  std::vector<OrderedJson*> places;
  settings.emplace(key, OrderedJson::object());
  places.push_back(&settings[key]);
  if (!settings.contains("device_config")) return places;
  for (OrderedJson& for_device : settings["device_config"]) {
    if (for_device.contains(key)) places.push_back(&for_device[key]);
  }
  return places;
}

FileSet models_in(const fs::path& folder) {
  FileSet models = files_in(folder);
  std::erase_if(models, [](const fs::path& file) {
    return file.parent_path() != "onnx" || !has_extension(file.string(), ".onnx");
  });
  return models;
}

void declare_data_files(const fs::path& folder, OrderedJson& settings) {
  OrderedJson counts = OrderedJson::object();
  for (const fs::path& model : models_in(folder)) counts[model.filename().string()] = count_data_files(folder / model);
  for (OrderedJson* place : places_of("use_external_data_format", settings)) *place = counts;
}

// transformers.js makes a decoder's first, empty cache in the type that the config gives for its precision.
void declare_cache_type(const fs::path& model, OrderedJson& settings) {
  const ReadResult file = onnx_format::read_file(model);
  const Values& inputs = file.model->graph().inputs();
  const auto cache =
      std::ranges::find_if(inputs, [](const Value* input) { return input->label().starts_with("past_key_values"); });
  if (cache == inputs.end()) return;
  for (OrderedJson* types : places_of("kv_cache_dtype", settings)) {
    if (types->is_string()) {
      const OrderedJson for_all = std::exchange(*types, OrderedJson::object());
      for (const char* dtype : {"fp32", "fp16", "q8", "int8", "uint8", "q4", "bnb4", "q4f16"})
        (*types)[dtype] = for_all;
    }
    (*types)[dtype_in_name(model)] = (*cache)->dtype() == DType::kF16 ? "float16" : "float32";
  }
}

// A page that asks for the device and for no precision then gets the result. The other models keep their defaults.
void declare_default_dtype(const fs::path& folder, const FolderPart& part, OrderedJson& settings) {
  const OrderedJson for_all_devices = settings.value("dtype", OrderedJson::object());
  OrderedJson& dtypes = settings["device_config"][std::string(target_def(part.options.target).name)]["dtype"];
  if (dtypes.is_null()) dtypes = for_all_devices;
  if (dtypes.is_string()) {
    const OrderedJson for_all = std::exchange(dtypes, OrderedJson::object());
    for (const fs::path& model : models_in(folder)) dtypes[plain_stem(model)] = for_all;
  }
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
    } else if (dtype.empty() || (dtype == "fp16" && !source_dtype.empty())) {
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
    declare_default_dtype(folder, part, settings);
  }
  fs::remove(path);
  write_text(path, config.dump(2) + "\n");
} catch (const nlohmann::json::exception& error) {
  fail("cannot read the folder's config.json: {}", error.what());
}

}  // namespace cleave
