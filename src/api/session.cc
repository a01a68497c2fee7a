#include "cleave/session.h"

#include "api/arrays.h"
#include "compiler/running.h"
#include "verify/data.h"

namespace cleave {

struct Session::State {
  State(const std::string& model, const RunOptions& options)
      : source(model, {}, options.source),
        session(source.open(sharing_outputs(session_for(source, options)))),
        inputs(describe(graph().input_ports(), graph().inputs())),
        outputs(describe(graph().output_ports(), graph().outputs())) {}

  static SessionOptions sharing_outputs(SessionOptions options) {
    options.shares_outputs = true;
    return options;
  }

  const Graph& graph() const { return source.model().graph(); }

  Source source;
  RuntimeSession session;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Session::Session(const std::string& model, const RunOptions& options)
    : state_(std::make_shared<State>(model, options)) {}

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
