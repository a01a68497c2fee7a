#include "cleave/session.h"

#include "api/arrays.h"
#include "base/strings.h"
#include "compiler/running.h"
#include "formats/common/file_kind.h"
#include "runtime/manifest_runner.h"
#include "verify/data.h"

namespace cleave {

namespace {

SessionOptions sharing_outputs(const Source& source, const RunOptions& options) {
  SessionOptions session = session_for(source, options);
  session.shares_outputs = true;
  return session;
}

std::vector<TensorInfo> describe(const std::vector<std::string>& names, const Manifest& manifest) {
  std::vector<TensorInfo> infos;
  for (const std::string& name : names) {
    const auto found = manifest.tensors.find(name);
    const ManifestTensor tensor = found != manifest.tensors.end() ? found->second : ManifestTensor{"?"};
    infos.push_back({name, format("{}[{}]", tensor.type, tensor.shape ? join(*tensor.shape, ",") : "*")});
  }
  return infos;
}

}  // namespace

std::optional<ManifestInfo> inspect_manifest(const std::string& path) {
  if (!is_manifest(path)) return std::nullopt;
  const Manifest manifest = read_manifest(path);
  ManifestInfo info{describe(manifest.graph_inputs, manifest), describe(manifest.graph_outputs, manifest)};
  for (const ManifestSegment& segment : manifest.segments) {
    const HashedFile file = segment.device == "tensorflow" ? segment.model : HashedFile{segment.model.file};
    info.segments.push_back({checked_path(folder_of(path), file), segment.device, segment.inputs, segment.outputs,
                             segment.libraries, segment.once});
  }
  return info;
}

struct Session::State {
  template <class Open>
  State(const std::string& model, const RunOptions& options, const Open& open)
      : source(model, {}, options.source),
        session(open(source, sharing_outputs(source, options))),
        inputs(describe(graph().input_ports(), graph().inputs())),
        outputs(describe(graph().output_ports(), graph().outputs())) {}

  const Graph& graph() const { return source.model().graph(); }

  Source source;
  RuntimeSession session;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Session::Session(const std::string& model, const RunOptions& options)
    : state_(std::make_shared<State>(model, options, std::mem_fn(&Source::open))) {}

Session::Session(const std::string& manifest, size_t segment, const RunOptions& options) {
  const Manifest whole = read_manifest(manifest);
  if (segment >= whole.segments.size()) fail_usage("{} has only {} segments", manifest, whole.segments.size());
  const ManifestSegment& part = whole.segments[segment];
  const std::string folder = folder_of(manifest);
  const auto open = [&](Source& source, const SessionOptions& session) {
    if (source.framework().empty()) return open_segment(folder, whole, part, session);
    if (part.data) checked_path(folder, *part.data);
    return source.open(session);
  };
  state_ = std::make_shared<State>(checked_path(folder, part.model), options, open);
}

const std::vector<TensorInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return state_->outputs; }

Arrays Session::run(const Arrays& inputs) const {
  NamedTensors given;
  for (const auto& [name, array] : inputs) given.emplace_back(name, as_tensor(array));
  const std::vector<Tensor> results = state_->session.run(fit_feed(std::move(given), state_->graph(), "the call"));
  Arrays outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs.emplace(state_->session.output_names()[i], as_array(results[i]));
  return outputs;
}

}  // namespace cleave
