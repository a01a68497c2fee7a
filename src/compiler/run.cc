#include "cleave/run.h"

#include <algorithm>
#include <filesystem>

#include "base/strings.h"
#include "compiler/files.h"
#include "compiler/running.h"
#include "tensor/npy.h"
#include "verify/data.h"
#include "verify/feeds.h"

namespace cleave {
namespace {

void write_arrays(const NamedTensors& arrays, const std::string& path) {
  if (!has_extension(path, ".npy")) return write_npz(arrays, path);
  if (arrays.size() != 1) fail_usage("the model has {} outputs, which takes an .npz file", arrays.size());
  write_text(path, encode_npy(arrays.front().second));
}

}  // namespace

SessionOptions session_for(const Source& source, const RunOptions& options) {
  if (options.threads < 0) fail_usage("the number of threads is negative");
  return {.device = Device::parse(options.device, options.providers),
          .providers = options.providers,
          .substitutes = options.substitutes,
          .kernels = options.kernels && source.uses_kernels(),
          .threads = options.threads};
}

void check_dims(const Source& source, const RunOptions& options) {
  if (!options.dims.empty() && !options.data.empty())
    fail_usage("--dim is for made-up inputs, so it cannot go with --data");
  const std::vector<std::string> names = free_dimensions(source.model().graph());
  for (const auto& [name, size] : options.dims) {
    if (size < 0) fail_usage("the size of \"{}\" is negative", name);
    if (std::ranges::count(names, name) == 0)
      fail("no input of {} has a dimension \"{}\"{}", source.path(), name, suggest(name, names));
  }
}

std::vector<TensorInfo> run(const std::string& model, const std::string& output, const RunOptions& options) {
  Source source(model, {}, options.source);
  check_dims(source, options);
  const auto is_required = [](const Port& port) { return !port.default_value; };
  if (options.data.empty() && std::ranges::any_of(source.model().graph().input_ports(), is_required)) {
    fail_usage("give the inputs with --data IN.npz");
  }
  const Feed feed = options.data.empty() ? Feed{} : read_feed(options.data, source.model().graph());
  const NewFolders parents(folder_of(output));
  std::optional<StagedOutput> staged;
  if (!output.empty()) staged.emplace(output);
  for (const std::string& file : source.files()) {
    std::error_code missing;
    if (std::filesystem::equivalent(file, output, missing)) fail("writing {} would replace the model", output);
  }

  if (options.progress) options.progress("running", -1);
  const RuntimeSession session = source.open(session_for(source, options));
  const NamedTensors arrays = session.run_named(feed);
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : arrays) infos.push_back({name, format_as(Type::of(tensor))});
  if (staged) {
    write_arrays(arrays, staged->staged_path());
    staged->commit();
  }
  return infos;
}

}  // namespace cleave
