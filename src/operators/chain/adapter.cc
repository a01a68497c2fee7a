// The steps run through their own adapters, which check them as they would check nodes. What a Chain spares them is the
// runtime's work for each node, and a fork of the pool for each loop.
#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/scratch.h"
#include "operators/chain/chain.h"
#include "oplib/reshaping.h"
#include "oplib/settings.h"
#include "oplib/team.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::chain;

// Where one of the chain's values lies during a call.
struct Place {
  enum Kind : uint8_t { kNowhere, kInput, kConstant, kSlot };

  Kind kind = kNowhere;
  size_t index = 0;
  // For a slot's value, if it is one of the chain's outputs too.
  std::optional<size_t> output;
};

struct ChainStep {
  // It has one of these two.
  std::unique_ptr<Operator> adapter;
  std::optional<Reshaping> view;
  std::vector<Place> operands;
  std::vector<Place> results;
  // What idle threads may fetch during the step before.
  Team::Buffers weights;
};

// Asking the runtime for it in each run would miss the cache several times.
struct ConstantInput {
  std::span<const std::byte> bytes() const {
    const auto size = static_cast<size_t>(bytes_of(tensor.element) * tensor.count());
    return {static_cast<const std::byte*>(data), size};
  }

  AnyInput tensor;
  const void* data = nullptr;
};

// It holds one result after another, and keeps its memory until the call ends.
struct Slot {
  AnyInput tensor;
  const void* data = nullptr;
  std::span<std::byte> room;
  // Null unless the room is the runtime's.
  RuntimeMemory memory;
};

// The slots of one call. Small results lie in scratch memory, since the runtime's allocator takes as long as a small
// step.
class Slots {
 public:
  Slots(const Tensors& chain, size_t count) : chain_(chain), slots_(count) {}

  Slot& operator[](size_t index) { return slots_[index]; }

  // Null for no bytes.
  void* make_room(Slot& slot, size_t bytes) {
    if (bytes <= slot.room.size()) return bytes > 0 ? slot.room.data() : nullptr;
    slot.memory.reset();
    if (const size_t lines = kernels::round_up(static_cast<int64_t>(bytes), kernels::kLineBytes);
        lines <= spare_.size()) {
      slot.room = spare_.first(lines);
      spare_ = spare_.subspan(lines);
    } else {
      slot.memory = chain_.allocate(bytes);
      slot.room = {static_cast<std::byte*>(slot.memory.get()), bytes};
    }
    return slot.room.data();
  }

 private:
  static constexpr size_t kScratchBytes = 128 << 10;

  const Tensors& chain_;
  absl::InlinedVector<Slot, 4> slots_;
  kernels::ByteScratch scratch_{kScratchBytes};
  std::span<std::byte> spare_{scratch_.data(), kScratchBytes};
};

class StepTensors final : public Tensors {
 public:
  StepTensors(const Tensors& chain, const ChainStep& step, std::span<const ConstantInput> constants, Slots& slots)
      : Tensors(step.operands.size()), chain_(chain), step_(step), constants_(constants), slots_(slots) {}

  const void* read_input(size_t index, AnyInput& input) const override {
    const Place place = index < step_.operands.size() ? step_.operands[index] : Place{};
    switch (place.kind) {
      case Place::kInput:
        return chain_.read_input(place.index, input);
      case Place::kConstant:
        input = constants_[place.index].tensor;
        return constants_[place.index].data;
      case Place::kSlot:
        input = slots_[place.index].tensor;
        return slots_[place.index].data;
      default:
        return nullptr;
    }
  }

  void* make_output(const abi::Port& port, const Ints& shape) const override {
    if (port.index >= step_.results.size()) return nullptr;
    const Place& place = step_.results[port.index];
    Slot& slot = slots_[place.index];
    slot.tensor = {.name = port.name, .is_present = true, .element = port.element, .shape = shape};
    slot.tensor.check_volume();
    if (place.output) {
      abi::Port outer = port;
      outer.index = *place.output;
      void* output = chain_.make_output(outer, shape);
      if (output == nullptr && slot.tensor.count() > 0) fail("one of the chain's outputs is missing");
      slot.data = output;
      return output;
    }
    void* memory = slots_.make_room(slot, bytes_of(port.element) * slot.tensor.count());
    slot.data = memory;
    return memory;
  }

  RuntimeMemory allocate(size_t bytes) const override { return chain_.allocate(bytes); }

  // The result shares the operand's memory, unless it is one of the chain's outputs.
  void make_view(const Invocation& call) const {
    AnyInput operand{.name = abi::kInput.name};
    const void* data = read_input(abi::kInput, operand);
    if (!operand.is_present) fail("the input is missing");
    operand.check_volume();
    operand.shape = step_.view->apply(call, operand.shape);
    const Place& place = step_.results.front();
    if (!place.output) {
      slots_[place.index].tensor = std::move(operand);
      slots_[place.index].data = data;
      return;
    }
    abi::Port port = abi::kOutput;
    port.element = operand.element;
    if (bytes_of(port.element) == 0) fail("the input has the wrong element type");
    if (void* copy = make_output(port, operand.shape))
      std::memcpy(copy, data, bytes_of(port.element) * operand.count());
  }

 private:
  const Tensors& chain_;
  const ChainStep& step_;
  std::span<const ConstantInput> constants_;
  Slots& slots_;
};

constexpr auto kInputsOfAView = abi::list_of<abi::Port>(abi::kInput, stored::kShapeOrAxes);
constexpr abi::OperatorSpec kAnyView{.inputs = kInputsOfAView, .outputs = abi::kOneOutput};

const Registration& registration_for_step(const std::string& name) {
  for (const Registration* each = Registration::first(); each != nullptr; each = each->next) {
    if (each->spec.name == name && !each->spec.is_variadic) return *each;
  }
  fail("this library does not know its operator");
}

class Chain final : public Operator {
 public:
  explicit Chain(const Attributes& attributes)
      : constants_(attributes.input_count()),
        input_count_(std::ssize(constants_)),
        has_team_(attributes.get(stored::kTeam)) {
    for (size_t index = 0; index < constants_.size(); ++index)
      constants_[index].data = attributes.constant_input(index, constants_[index].tensor);
    const int64_t step_count = read_positive(attributes, stored::kStepCount);
    std::vector<abi::Integers> operands;
    for (int64_t index = 0; index < step_count; ++index) {
      naming_step(index, [&] { operands.push_back(add_step(attributes.within(stored::prefix_of_step(index)))); });
    }
    const abi::Integers outputs = attributes.get(stored::kOutputValues);
    if (outputs.size() != attributes.output_count()) fail("it does not list a value for each of its outputs");
    place_values(operands, outputs);
  }

  void run(const Invocation& call) const override {
    Slots slots(call.tensors(), slot_count_);
    if (!has_team_) {
      for (int64_t index = 0; index < std::ssize(steps_); ++index) run_step(index, call, slots, call.threads());
      return;
    }
    Team::gather(call.threads(), [&](const Team& team) {
      for (int64_t index = 0; index < std::ssize(steps_); ++index) {
        team.look_ahead_to(weights_after(index));
        run_step(index, call, slots, team);
      }
    });
  }

 private:
  template <class Action>
  static void naming_step(int64_t index, const Action& action) {
    try {
      action();
    } catch (const std::invalid_argument& error) {
      fail("step " + std::to_string(index) + ": " + error.what());
    }
  }

  const Team::Buffers* weights_after(int64_t index) const {
    const auto computes = [](const ChainStep& step) { return !step.view; };
    const auto next = std::find_if(steps_.begin() + index + 1, steps_.end(), computes);
    return next != steps_.end() ? &next->weights : nullptr;
  }

  void run_step(int64_t index, const Invocation& call, Slots& slots, const kernels::Threads& threads) const {
    const ChainStep& step = steps_[index];
    naming_step(index, [&] {
      for (const Place& result : step.results) slots[result.index].tensor.is_present = false;
      const StepTensors tensors(call.tensors(), step, constants_, slots);
      if (step.view) return tensors.make_view(call.with(tensors, threads));
      step.adapter->run(call.with(tensors, threads));
      for (const Place& result : step.results) {
        if (result.output && !slots[result.index].tensor.is_present) fail("it does not give all its results");
      }
    });
  }

  // Returns the numbers of its operands.
  abi::Integers add_step(const Attributes& attributes) {
    const std::string name = attributes.get(stored::kOperator);
    ChainStep step{.view = Reshaping::of(name, attributes)};
    const Registration* registration = step.view ? nullptr : &registration_for_step(name);
    const abi::OperatorSpec& spec = step.view ? kAnyView : registration->spec;
    abi::Integers operands = attributes.get(stored::kOperands);
    if (operands.size() > abi::port_count(spec.inputs)) fail("it has more inputs than this library knows of");
    for (const int64_t value : operands) {
      if (value < stored::kOmitted || value >= input_count_ + result_count_) fail("it reads a value that is not there");
    }
    const auto results = static_cast<size_t>(read_positive(attributes, stored::kResultCount));
    if (results < abi::port_count(spec.outputs, /*only_required=*/true) || results > abi::port_count(spec.outputs))
      fail("it has the wrong number of results");
    result_count_ += static_cast<int64_t>(results);
    step.results.resize(results);
    if (!step.view) step.adapter = registration->make(attributes.with_operands(operands));
    steps_.push_back(std::move(step));
    return operands;
  }

  Place place_of_input(int64_t value) const {
    if (value == stored::kOmitted) return {};
    return {constants_[value].tensor.is_present ? Place::kConstant : Place::kInput, static_cast<size_t>(value)};
  }

  void add_operand(ChainStep& step, const Place& place) const {
    step.operands.push_back(place);
    if (place.kind == Place::kConstant && !step.view && step.adapter->streams_its_constants())
      step.weights.push_back(constants_[place.index].bytes());
  }

  // A result takes a slot whose last value no step reads any more.
  void place_values(const std::vector<abi::Integers>& operands, const abi::Integers& outputs) {
    std::vector<Place> places(result_count_, {.kind = Place::kSlot});
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (outputs[index] < input_count_ || outputs[index] >= input_count_ + result_count_ ||
          std::exchange(places[outputs[index] - input_count_].output, index)) {
        fail("each output must be another of the steps' results");
      }
    }
    const std::vector<size_t> last_readers = find_last_readers(operands);

    // Views have slots of their own, in which no memory lies idle.
    struct Lease {
      size_t last_step;
      bool is_view;
    };
    std::vector<Lease> leases;
    size_t next = 0;
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const int64_t value : operands[step]) {
        add_operand(steps_[step], value < input_count_ ? place_of_input(value) : places[value - input_count_]);
      }
      const bool is_view = steps_[step].view.has_value();
      for (Place& result : steps_[step].results) {
        const auto free = std::ranges::find_if(
            leases, [&](Lease lease) { return lease.last_step < step && lease.is_view == is_view; });
        places[next].index = free - leases.begin();
        if (free == leases.end()) leases.emplace_back();
        leases[places[next].index] = {std::max(last_readers[next], step), is_view};
        result = places[next++];
      }
    }
    slot_count_ = leases.size();
  }

  // For each result, the last step that reads it or a view of it.
  std::vector<size_t> find_last_readers(const std::vector<abi::Integers>& operands) const {
    std::vector<size_t> last_readers(result_count_);
    size_t first_result = last_readers.size();
    for (size_t step = steps_.size(); step-- > 0;) {
      first_result -= steps_[step].results.size();
      const size_t needed_until = steps_[step].view ? std::max(step, last_readers[first_result]) : step;
      for (const int64_t value : operands[step]) {
        if (value < input_count_) continue;
        size_t& last = last_readers[value - input_count_];
        last = std::max(last, needed_until);
      }
    }
    return last_readers;
  }

  // One for each input. It is absent unless that is constant.
  std::vector<ConstantInput> constants_;
  int64_t input_count_;
  bool has_team_;
  int64_t result_count_ = 0;
  size_t slot_count_ = 0;
  std::vector<ChainStep> steps_;
};

const Registration kChain(abi::kChain, make<Chain>);

}  // namespace
}  // namespace cleave::oplib
