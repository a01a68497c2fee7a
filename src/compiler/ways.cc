#include "compiler/ways.h"

#include "compiler/writers.h"
#include "formats/common/file_kind.h"
#include "partition/manifest.h"
#include "runtime/libraries.h"
#include "runtime/manifest_runner.h"

namespace cleave {
namespace {

// Up to these sizes the runtime may hold its own copy of the weights: once, and as it unfolds our operators' bodies.
constexpr uint64_t kMostBytesCopied = uint64_t{1} << 30;
constexpr uint64_t kMostBytesUnfolded = uint64_t{128} << 20;

// MatMulNBits, for one, multiplies 8-bit integers only if its weights are packed.
bool packing_may_matter(const Graph& graph) {
  bool matters = false;
  for_each_node(graph, [&](const Node& node) {
    const std::string_view name = node.op().name;
    matters |= node.op().domain == "com.microsoft" || name.starts_with("QLinear") || name.ends_with("Integer");
  });
  return matters;
}

// A GPU's own operators have no kernels here, so a manifest with any runs as one model, in which they are spelled out.
RuntimeSession open_manifest_on_the_cpu(const std::string& path, SessionOptions session) {
  std::map<std::string, std::string> substitutes;
  for (const ManifestSegment& segment : read_manifest(path).segments) {
    const std::optional<Device> device = Device::try_parse(segment.device);
    if (device && device->is(Device::Kind::kCuda)) return Source(path).open(session);
    substitutes[segment.device] = "cpu";
  }
  session.substitutes = substitutes;
  return open_manifest(path, session);
}

struct Setting {
  bool applies;
  const char* name;
  bool optimise;
  bool kernels;
  size_t most_trials;
};

// Every way to run a result in ONNX Runtime, the plainest first.
std::vector<Setting> settings_for(const ResultFile& result, const Source& source) {
  const bool kernels = result.uses_kernels;
  const bool is_small = source.size().file_bytes <= kMostBytesUnfolded;
  return {
      {true, kernels ? "without the kernel library" : "", /*optimise=*/false, /*kernels=*/false, 1},
      {true, "with ONNX Runtime's default options", /*optimise=*/true, kernels, SIZE_MAX},
      {kernels && is_small, "with default options and no kernel library", /*optimise=*/true, /*kernels=*/false, 1},
  };
}

}  // namespace

SessionOptions unoptimised_session(const Source& source, SessionOptions session) {
  session.optimise = false;
  session.frugal = true;
  if (packing_may_matter(source.model().graph())) session.config["session.disable_prepacking"] = "0";
  return session;
}

SessionOptions default_session(const Source& source, SessionOptions session) {
  session.optimise = true;
  session.frugal = false;
  // Our kernels read their weights in place.
  if (session.kernels || source.size().file_bytes <= kMostBytesCopied) return session;
  session.config["optimization.disable_specified_optimizers"] = "NchwcTransformer";
  if (!packing_may_matter(source.model().graph())) session.config["session.disable_prepacking"] = "1";
  return session;
}

SourceVariants variants_of(Source& source, const SessionOptions& session) {
  // What is read from an IR is only its outline.
  if (names_an_ir(source.path())) return {};
  const SessionOptions unoptimised = unoptimised_session(source, session);
  return {[&source, unoptimised](double relative) { return source.open_perturbed(unoptimised, relative); },
          [&source, session] { return source.open(default_session(source, session)); },
          [&source, unoptimised] { return source.open_as_on_a_gpu(unoptimised); }};
}

void add_ways_of_other_cpus(const Source& source, SessionOptions session,
                            const std::function<Open(const SessionOptions&)>& opener, std::vector<Way>& ways) {
  const auto add = [&](const char* name, const char* tiles, size_t most_trials) {
    session.config["ai.cleave.tiles"] = tiles;
    ways.push_back(
        {name, opener(default_session(source, session)), opener(unoptimised_session(source, session)), most_trials});
  };
  if (kernel_instruction_set().starts_with("amx")) add("without matrix tiles", "never", SIZE_MAX);
  // Emulating them is slow, so they get one trial. It is the given data, if there is any.
  add("with matrix tiles", "always", 1);
}

std::vector<Way> ways_to_run(const ResultFile& result, const Source& source, const SessionOptions& session) {
  const std::string path = result.path;
  if (names_an_ir(path)) return {{"", [path, session] { return Source(path).open(session); }}};
  const auto opener = [path](const SessionOptions& options) -> Open {
    if (is_manifest(path)) return [path, options] { return open_manifest_on_the_cpu(path, options); };
    return [path, options] { return RuntimeSession::open_file(path, options); };
  };

  std::vector<Way> ways;
  if (result.target == Target::kCuda || result.precision == Precision::kFp16) {
    const SessionOptions unoptimised = unoptimised_session(source, session);
    ways.push_back({"", [path, unoptimised] { return Source(path).open_as_on_a_gpu(unoptimised); }});
    // The CPU has no kernels for the first, and would widen all the weights of the second.
    if (result.target == Target::kCuda || source.size().file_bytes > kMostBytesUnfolded) return ways;
  }
  for (const Setting& setting : settings_for(result, source)) {
    if (!setting.applies) continue;
    SessionOptions options = session;
    options.kernels = setting.kernels;
    const Open unoptimised = opener(unoptimised_session(source, options));
    if (setting.optimise) {
      ways.push_back({setting.name, opener(default_session(source, options)), unoptimised, setting.most_trials});
    } else {
      ways.push_back({setting.name, unoptimised, nullptr, setting.most_trials});
    }
  }
  SessionOptions with_kernels = session;
  with_kernels.kernels = true;
  if (result.uses_kernels) add_ways_of_other_cpus(source, with_kernels, opener, ways);
  return ways;
}

}  // namespace cleave
