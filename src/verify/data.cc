#include "verify/data.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

Tensor fitted(const Tensor& array, const Value& input, const std::string& name) {
  const DType wanted = input.dtype();
  const auto refuse = [&] { fail("the array \"{}\" is {}, but the input is {}", name, Type::of(array), input.type()); };
  if (contradicts({DType::kUnknown, to_shape(array.shape())}, input.type())) refuse();
  if (array.dtype() == wanted) return array;
  if (!is_numeric(array.dtype()) || !is_numeric(wanted)) refuse();
  if (is_float(wanted)) {
    const Tensor result = converted(array, wanted);
    return {wanted, array.shape(), result.bytes()};
  }
  if (is_float(array.dtype())) refuse();
  const Ints values = array.to_ints();
  Tensor result = Tensor::of_ints(wanted, array.shape(), values);
  if (result.to_ints() != values)
    fail("the array \"{}\" has values that do not fit the input's type, {}", name, wanted);
  return result;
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

Feed read_feed(const std::string& path, const Graph& graph) {
  std::vector<std::string> names;
  std::vector<std::string> required;
  for (const Port& port : graph.input_ports()) {
    names.push_back(port.name);
    if (!port.default_value) required.push_back(port.name);
  }

  NamedTensors arrays = read_npz(path);
  name_by_position(arrays, required);

  Feed feed;
  const Values inputs = graph.inputs();
  for (const auto& [name, array] : arrays) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      fail("{} has an array \"{}\", but the model has no such input{}", path, name, suggest(name, names));
    feed.insert_or_assign(name, fitted(array, *inputs[found - names.begin()], name));
  }
  std::erase_if(required, [&](const std::string& name) { return feed.contains(name); });
  if (!required.empty()) fail("{} has no array for these inputs: {}", path, join(required, ", "));
  return feed;
}

}  // namespace cleave
