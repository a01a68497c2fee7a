#include "base/error.h"
#include "base/zip.h"
#include "tensor/npy.h"

namespace cleave {
namespace {

constexpr std::string_view kSuffix = ".npy";

NamedTensors decode_npz(const Bytes& file) {
  if (file.size() == 0) fail("it is empty");
  if (file.text().starts_with("\x93NUMPY")) return {{"", decode_npy(file)}};
  if (!file.text().starts_with("PK")) fail("it is not an .npz file");
  ZipReader archive(file);
  NamedTensors arrays;
  for (const std::string& entry : archive.names()) {
    if (!entry.ends_with(kSuffix)) fail("it holds {}, which is not a NumPy array", entry);
    const std::string name = entry.substr(0, entry.size() - kSuffix.size());
    try {
      arrays.emplace_back(name, decode_npy(archive.read_checked(entry)));
    } catch (const Error& error) {
      fail("the array \"{}\": {}", name, error.what());
    }
  }
  return arrays;
}

}  // namespace

NamedTensors read_npz(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    return decode_npz(file);
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

void write_npz(const NamedTensors& arrays, const std::string& path) {
  ZipWriter archive(path);
  for (const auto& [name, tensor] : arrays) archive.add(name + std::string(kSuffix), encode_npy(tensor));
  archive.finish();
}

}  // namespace cleave
