#include "partition/manifest.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/output.h"

namespace cleave {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

const Json& list_at(const Json& json, const char* key) {
  if (!json.at(key).is_array()) fail("its \"{}\" is not a list", key);
  return json.at(key);
}

// The library copies recursively, so only what is known to be flat is ever copied.
Names names_at(const Json& json, const char* key) {
  Names names;
  for (const Json& name : list_at(json, key)) names.push_back(name.get<std::string>());
  return names;
}

HashedFile parse_file(const Json& json) {
  HashedFile file{json.at("file").get<std::string>(), json.value("hash", "")};
  if (file.file.empty() || file.file.starts_with('/') || ("/" + file.file + "/").find("/../") != std::string::npos) {
    fail("the file \"{}\" does not lie in the manifest's folder", file.file);
  }
  return file;
}

ManifestSegment parse_segment(const Json& json) {
  ManifestSegment segment{.model = parse_file(json),
                          .device = json.at("device").get<std::string>(),
                          .inputs = names_at(json, "inputs"),
                          .outputs = names_at(json, "outputs"),
                          .once = json.value("once", false)};
  if (json.contains("nodes")) {
    segment.first_node = list_at(json, "nodes").at(0).get<int64_t>();
    segment.last_node = list_at(json, "nodes").at(1).get<int64_t>();
  }
  if (json.contains("reasons")) segment.reasons = names_at(json, "reasons");
  if (json.contains("libraries")) segment.libraries = names_at(json, "libraries");
  if (json.contains("data")) segment.data = parse_file(json.at("data"));
  if (json.contains("context")) segment.context = parse_file(json.at("context"));
  return segment;
}

ManifestTensor parse_tensor(const Json& json) {
  ManifestTensor tensor{json.at("type").get<std::string>()};
  if (!json.contains("shape")) return tensor;
  tensor.shape.emplace();
  for (const Json& size : list_at(json, "shape")) {
    tensor.shape->push_back(size.is_string() ? size.get<std::string>() : std::to_string(size.get<int64_t>()));
  }
  return tensor;
}

Manifest parse_manifest(const Json& json) {
  const int version = json.value("version", kManifestVersion);
  if (version > kManifestVersion) fail("it has version {}, and this cleave reads up to {}", version, kManifestVersion);
  Manifest manifest{.source = json.value("source", ""), .graph_inputs = names_at(json, "graph_inputs")};
  manifest.graph_outputs =
      json.contains("graph_outputs") ? names_at(json, "graph_outputs") : Names{json.at("final").get<std::string>()};
  for (const Json& segment : list_at(json, "segments")) manifest.segments.push_back(parse_segment(segment));
  if (json.contains("tensors")) {
    for (const auto& [name, tensor] : json.at("tensors").get_ref<const Json::object_t&>()) {
      manifest.tensors[name] = parse_tensor(tensor);
    }
  }
  if (json.contains("target")) {
    const Json& target = json.at("target");
    manifest.target = {target.value("soc", ""), target.at("soc_model").get<int>(), target.at("htp_arch").get<int>(),
                       target.value("vtcm_mb", 0), target.value("min_db", 0.0)};
    if (target.contains("db")) manifest.target->db = target.at("db").get<double>();
  }
  return manifest;
}

void check_flow(const Manifest& manifest) {
  std::set<std::string_view> known(manifest.graph_inputs.begin(), manifest.graph_inputs.end());
  for (const ManifestSegment& segment : manifest.segments) {
    for (const std::string& name : segment.inputs) {
      if (!known.contains(name)) {
        fail("{} reads \"{}\", which neither an input nor an earlier segment gives", segment.model.file, name);
      }
    }
    for (const std::string& name : segment.outputs) {
      if (!known.insert(name).second) fail("{} gives \"{}\", which is already given", segment.model.file, name);
    }
  }
  if (manifest.graph_outputs.empty()) fail("it has no outputs");
  for (const std::string& name : manifest.graph_outputs) {
    if (!known.contains(name)) fail("no segment gives the output \"{}\"", name);
  }
}

Json to_json(const HashedFile& file) {
  Json json;
  json["file"] = file.file;
  if (!file.hash.empty()) json["hash"] = file.hash;
  return json;
}

Json to_json(const ManifestSegment& segment) {
  Json json = to_json(segment.model);
  json["device"] = segment.device;
  json["nodes"] = Json::array({segment.first_node, segment.last_node});
  json["inputs"] = segment.inputs;
  json["outputs"] = segment.outputs;
  json["once"] = segment.once;
  json["reasons"] = segment.reasons;
  if (!segment.libraries.empty()) json["libraries"] = segment.libraries;
  if (segment.data) json["data"] = to_json(*segment.data);
  if (segment.context) json["context"] = to_json(*segment.context);
  return json;
}

Json to_json(const ManifestTensor& tensor) {
  Json json;
  json["type"] = tensor.type;
  if (!tensor.shape) return json;
  Json& shape = json["shape"] = Json::array();
  for (const std::string& size : *tensor.shape) {
    int64_t number = 0;
    const bool is_fixed =
        std::from_chars(size.data(), size.data() + size.size(), number).ptr == size.data() + size.size();
    shape.push_back(is_fixed ? Json(number) : Json(size));
  }
  return json;
}

Json to_json(const ManifestTarget& target) {
  Json json;
  json["soc"] = target.soc;
  json["soc_model"] = target.soc_model;
  json["htp_arch"] = target.htp_arch;
  json["vtcm_mb"] = target.vtcm_mb;
  json["min_db"] = target.min_db;
  if (target.db) json["db"] = *target.db;
  if (target.precision.empty()) return json;
  json["precision"] = target.precision;
  json["widened"] = Json::array();
  for (const auto& [node, number_format, reason] : target.widened)
    json["widened"].push_back({{"node", node}, {"format", number_format}, {"reason", reason}});
  return json;
}

}  // namespace

Manifest read_manifest(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    Manifest manifest = parse_manifest(Json::parse(file.text()));
    check_flow(manifest);
    return manifest;
  } catch (const Json::exception& error) {
    fail("cannot read the manifest {}: {}", path, error.what());
  } catch (const Error& error) {
    fail("cannot read the manifest {}: {}", path, error.what());
  }
}

void write_manifest(const Manifest& manifest, const std::string& path) {
  Json json;
  json["version"] = kManifestVersion;
  json["source"] = manifest.source;
  json["graph_inputs"] = manifest.graph_inputs;
  json["graph_outputs"] = manifest.graph_outputs;
  json["final"] = manifest.graph_outputs.at(0);
  json["segments"] = Json::array();
  for (const ManifestSegment& segment : manifest.segments) json["segments"].push_back(to_json(segment));
  for (const auto& [name, tensor] : manifest.tensors) json["tensors"][name] = to_json(tensor);
  if (manifest.target) json["target"] = to_json(*manifest.target);
  FileWriter file(path);
  try {
    file.write(json.dump(2) + "\n");
  } catch (const Json::exception& error) {
    fail("the model has a name that JSON cannot hold: {}", error.what());
  }
  file.finish();
}

HashedFile hashed_file(const std::string& folder, const std::string& file) {
  return {file, format("xxh3:{:016x}", hash_bytes(map_file(folder + "/" + file).text()))};
}

std::string checked_path(const std::string& folder, const HashedFile& file) {
  std::string path = folder + "/" + file.file;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    fail("the manifest's file {} is missing", path);
  if (!file.hash.empty() && hashed_file(folder, file.file).hash != file.hash) {
    fail("{} does not have the hash that the manifest records: it is damaged, or belongs to another split", path);
  }
  return path;
}

}  // namespace cleave
