#include "operators/recurrent/kernel.h"
#include "operators/recurrent/recurrent.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::recurrent;
using kernels::RecurrentLayer;

template <bool kIsLstm>
class Recurrent final : public Operator {
 public:
  explicit Recurrent(const Attributes& attributes)
      : settings_{.hidden = read_positive(attributes, stored::kHiddenSize)},
        may_use_tiles_(attributes.get(abi::kTiles)) {
    if (!kIsLstm) {
      const bool is_linear_first = attributes.get(stored::kLinearBeforeReset);
      settings_.cell = is_linear_first ? RecurrentLayer::kGruLinearBeforeReset : RecurrentLayer::kGru;
    }
    const std::string direction = attributes.get(stored::kDirection);
    if (direction != "forward" && direction != "reverse" && direction != "bidirectional")
      fail("direction is \"" + direction + "\", expected forward, reverse or bidirectional");
    settings_.directions = direction == "bidirectional" ? 2 : 1;
    settings_.first_goes_backwards = direction == "reverse";
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.size() != 3 || x.shape[2] == 0) x.reject("3 axes, of which the last is not empty");
    RecurrentLayer work = settings_;
    work.steps = x.shape[0];
    work.batch = x.shape[1];
    work.features = x.shape[2];
    work.extensions = call.extensions(may_use_tiles_);
    work.input = x.data;
    const int64_t columns = work.directions * work.gates() * work.gate_stride();
    work.input_weights = float_panels(call.input(stored::kInputWeights), columns, {work.features});
    work.state_weights = float_panels(call.input(stored::kStateWeights), columns, {work.hidden});
    work.bias = call.input(stored::kBias).with_shape({work.directions, 2 * work.gates() * work.hidden});
    work.lengths = call.input(stored::kLengths).with_shape({work.batch});
    for (int64_t entry = 0; work.lengths != nullptr && entry < work.batch; ++entry) {
      if (work.lengths[entry] < 0 || work.lengths[entry] > work.steps)
        fail("a length is " + std::to_string(work.lengths[entry]) + ", and there are " + std::to_string(work.steps) +
             " steps");
    }

    const Ints state_shape{work.directions, work.batch, work.hidden};
    work.initial_hidden = call.input(stored::kInitialHidden).with_shape(state_shape);
    work.output = call.output({work.steps, work.directions, work.batch, work.hidden});
    work.last_hidden = call.output(state_shape, stored::kLastHidden);
    if (kIsLstm) {
      work.initial_cell = call.input(stored::kInitialCell).with_shape(state_shape);
      work.last_cell = call.output(state_shape, stored::kLastCell);
    }
    if (work.batch == 0) return;
    if (work.last_hidden == nullptr || (kIsLstm && work.last_cell == nullptr) ||
        (work.steps > 0 && work.output == nullptr))
      fail("an output is missing");
    call.compute_without_denormals(work, {abi::kInput, abi::recurrent::kInputWeights, abi::recurrent::kStateWeights});
  }

 private:
  RecurrentLayer settings_;
  bool may_use_tiles_;
};

const Registration kLstm(abi::kLstm, make<Recurrent<true>>);
const Registration kGru(abi::kGru, make<Recurrent<false>>);

}  // namespace
}  // namespace cleave::oplib
