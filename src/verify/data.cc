#include "verify/data.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "analysis/branches.h"
#include "base/error.h"
#include "base/strings.h"
#include "tensor/image.h"
#include "tensor/recipes.h"
#include "verify/decoder.h"
#include "verify/image_input.h"

namespace cleave {
namespace {

// Empty if a finite number would become infinite.
std::optional<Tensor> as_floats(const Tensor& array, DType dtype) {
  const Tensor result(dtype, array.shape(), converted(array, dtype).bytes());
  const auto is_as_finite = [](double before, double after) { return std::isfinite(before) == std::isfinite(after); };
  const bool fits = is_finite(result) || std::ranges::equal(array.to_doubles(), result.to_doubles(), is_as_finite);
  return fits ? std::optional(result) : std::nullopt;
}

// Empty if a number would change.
std::optional<Tensor> as_integers(const Tensor& array, DType dtype) {
  const Ints values = array.to_ints();
  // The upper half of u64 reads as negative numbers.
  const bool has_u64 = array.dtype() == DType::kU64 || dtype == DType::kU64;
  if (has_u64 && std::ranges::any_of(values, [](int64_t value) { return value < 0; })) return std::nullopt;
  const Tensor result = Tensor::of_ints(dtype, array.shape(), values);
  return result.to_ints() == values ? std::optional(result) : std::nullopt;
}

Tensor fitted(const Tensor& array, const Value& input, const std::string& name) {
  const DType wanted = input.dtype();
  const auto refuse = [&] { fail("the array \"{}\" is {}, but the input is {}", name, Type::of(array), input.type()); };
  if (contradicts({DType::kUnknown, to_shape(array.shape())}, input.type())) refuse();
  if (array.dtype() == wanted) return array;
  if (!is_numeric(array.dtype()) || !is_numeric(wanted)) refuse();
  if (is_float(array.dtype()) && !is_float(wanted)) refuse();
  const auto result = is_float(wanted) ? as_floats(array, wanted) : as_integers(array, wanted);
  if (!result) fail("the array \"{}\" has values that do not fit the input's type, {}", name, wanted);
  return *result;
}

// A model may count on two sizes of one name being equal, as ONNX specifies.
void require_equal_sizes_of_one_name(const Feed& feed, const Graph& graph) {
  struct Sighting {
    Dim name;
    int64_t size;
    const std::string* input;
    int64_t axis;
  };
  std::vector<Sighting> seen;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_read_in_one_branch(*inputs[i], graph)) continue;
    const auto fed = feed.find(graph.input_ports()[i].name);
    for (int64_t axis = 0; fed != feed.end() && inputs[i]->has_shape() && axis < inputs[i]->rank(); ++axis) {
      const Sighting now{inputs[i]->dim(axis), fed->second.shape()[axis], &fed->first, axis};
      if (!now.name.is_symbol()) continue;
      const auto first = std::ranges::find(seen, now.name, &Sighting::name);
      if (first == seen.end()) {
        seen.push_back(now);
      } else if (first->size != now.size) {
        fail(
            "the size \"{}\" is {} on axis {} of \"{}\", but {} on axis {} of \"{}\"; if they may differ, compile with "
            "--input to name them apart",
            now.name, first->size, first->axis, *first->input, now.size, axis, *now.input);
      }
    }
  }
}

// `name` is the input that a picture is for, or empty for the only one.
NamedTensors read_arrays(const std::string& path, const std::string& name, const Graph& graph) {
  const Bytes file = map_file(path);
  if (!is_image(file.text())) return read_npz(path);
  std::vector<size_t> candidates;
  for (size_t i = 0; i < graph.input_ports().size(); ++i) {
    const Port& port = graph.input_ports()[i];
    if (name.empty() ? !port.default_value : port.name == name) candidates.push_back(i);
  }
  if (candidates.size() != 1)
    fail("cannot tell which input {} is for; give --data NAME=FILE,NAME=FILE with the inputs' names", path);
  try {
    return {{graph.input_ports()[candidates[0]].name, image_for(*graph.inputs()[candidates[0]], file)}};
  } catch (const Error& error) {
    fail("cannot use the picture {}: {}", path, error.what());
  }
}

}  // namespace

void name_by_position(NamedTensors& arrays, const std::vector<std::string>& names) {
  if (arrays.size() != names.size()) return;
  // np.save and np.savez without keywords give no names.
  const bool is_unnamed = arrays.size() == 1 && (arrays[0].first.empty() || arrays[0].first == "arr_0");
  for (size_t i = 0; i < names.size() && !is_unnamed; ++i) {
    if (!names[i].ends_with(format("_{}", i)) || std::ranges::count(names, arrays[i].first) > 0) return;
  }
  for (size_t i = 0; i < names.size(); ++i) arrays[i].first = names[i];
}

Feed fit_feed(NamedTensors arrays, const Graph& graph, std::string_view origin) {
  std::vector<std::string> names;
  std::vector<std::string> required;
  for (const Port& port : graph.input_ports()) {
    names.push_back(port.name);
    if (!port.default_value) required.push_back(port.name);
  }

  name_by_position(arrays, required);

  Feed feed;
  const Values inputs = graph.inputs();
  for (const auto& [name, array] : arrays) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      fail("{} has an array \"{}\", but the model has no such input{}", origin, name, suggest(name, names));
    feed.insert_or_assign(name, fitted(array, *inputs[found - names.begin()], name));
  }
  std::erase_if(required, [&](const std::string& name) { return feed.contains(name); });
  if (!required.empty()) fail("{} has no array for these inputs: {}", origin, join(required, ", "));
  require_equal_sizes_of_one_name(feed, graph);
  return feed;
}

Feed read_feed(const std::string& data, const Graph& graph) {
  std::error_code unreachable;
  const bool is_list = data.find('=') != std::string::npos && !std::filesystem::exists(data, unreachable);
  NamedTensors arrays;
  if (!is_list) {
    arrays = read_arrays(data, "", graph);
    add_first_step_inputs(arrays, graph);
    return fit_feed(std::move(arrays), graph, data);
  }
  for (const std::string_view item : absl::StrSplit(data, ',')) {
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos) fail_usage("--data is a file, or NAME=FILE,NAME=FILE; not \"{}\"", data);
    const std::string name(item.substr(0, equals));
    const std::string path(item.substr(equals + 1));
    const NamedTensors found = read_arrays(path, name, graph);
    if (found.size() != 1) fail("{} holds {} arrays, expected one", path, found.size());
    arrays.emplace_back(name, found.front().second);
  }
  return fit_feed(std::move(arrays), graph, "--data");
}

std::vector<std::string> files_with_endings(const std::string& folder, const std::set<std::string>& endings) {
  namespace fs = std::filesystem;
  std::set<fs::path> files;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (endings.contains(absl::AsciiStrToLower(path.extension().string())) && !entry->is_directory()) {
      files.insert(path);
    }
  }
  return {files.begin(), files.end()};
}

std::vector<std::string> sample_files(const std::string& folder) {
  return files_with_endings(folder, {".npz", ".npy", ".png", ".jpg", ".jpeg"});
}

Samples read_samples(const std::string& data, const Graph& graph) {
  if (data.empty()) return {};
  if (std::error_code unreachable; !std::filesystem::is_directory(data, unreachable)) {
    return {1, [feed = read_feed(data, graph)](size_t /*index*/) { return Sample{"the given data", feed}; }};
  }
  const std::vector<std::string> files = sample_files(data);
  if (files.empty()) fail("{} holds no samples: they are .npz, .npy, PNG or JPEG files", data);
  const auto read = [files, data, &graph](size_t index) {
    const std::string& path = files.at(index);
    NamedTensors arrays = read_arrays(path, "", graph);
    add_first_step_inputs(arrays, graph);
    const std::string name = std::filesystem::path(path).lexically_relative(data).string();
    try {
      return Sample{"the sample " + name, fit_feed(std::move(arrays), graph, "it")};
    } catch (const Error& error) {
      fail("cannot use the sample {}: {}", path, error.what());
    }
  };
  return {files.size(), read};
}

}  // namespace cleave
