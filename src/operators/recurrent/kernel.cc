// The input's product is taken for all steps at once. A step then costs one read of the state's weights, so the
// directions and the parts of the batch each stay on one thread, whose cache keeps those weights.
#include "operators/recurrent/kernel.h"

#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/math.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

HWY_INLINE Vector sigmoid(Vector x) { return times_sigmoid(splat(1), x); }

// Whether the state's weights overflow a thread's cache.
bool is_large(const RecurrentLayer& work) {
  return work.gates() * work.gate_stride() * work.hidden > machine().level2_floats() / 2;
}

// Some entries of the batch, in one direction.
class Sequences {
 public:
  // `from_input` is [steps, batch, directions, gates, gate_stride].
  Sequences(const RecurrentLayer& work, const float* from_input, int64_t direction, Range entries)
      : work_(work),
        from_input_(from_input),
        direction_(direction),
        entries_(entries),
        stride_(work.gate_stride()),
        width_(work.gates() * stride_),
        hidden_{work.last_hidden + first_state(), work.hidden},
        from_state_(entries.size() * width_),
        reset_state_(work.cell == RecurrentLayer::kGru ? entries.size() * work.hidden : 0),
        candidates_(work.cell == RecurrentLayer::kGru ? entries.size() * stride_ : 0),
        biases_(2 * width_) {}

  void run(const Threads& threads) const {
    read_biases();
    start_state(work_.initial_hidden, work_.last_hidden);
    if (work_.cell == RecurrentLayer::kLstm) start_state(work_.initial_cell, work_.last_cell);
    int64_t longest = 0;
    for (int64_t row = 0; row < entries_.size(); ++row) {
      longest = std::max(longest, length_of(row));
      for (int64_t time = length_of(row); time < work_.steps; ++time)
        std::fill_n(output(row, time), work_.hidden, 0.0F);
    }
    for (int64_t step = 0; step < longest; ++step) take_step(step, threads);
  }

 private:
  int64_t first_state() const { return (direction_ * work_.batch + entries_.begin) * work_.hidden; }
  int64_t length_of(int64_t row) const {
    return work_.lengths != nullptr ? work_.lengths[entries_.begin + row] : work_.steps;
  }
  float* output(int64_t row, int64_t time) const {
    return work_.output + ((time * work_.directions + direction_) * work_.batch + entries_.begin + row) * work_.hidden;
  }
  const float* gates_from_input(int64_t row, int64_t time) const {
    return from_input_ + ((time * work_.batch + entries_.begin + row) * work_.directions + direction_) * width_;
  }

  void read_biases() const {
    std::fill_n(biases_.data(), 2 * width_, 0.0F);
    for (int64_t gate = 0; work_.bias != nullptr && gate < 2 * work_.gates(); ++gate) {
      const float* from = work_.bias + (2 * direction_ * work_.gates() + gate) * work_.hidden;
      std::copy_n(from, work_.hidden, biases_.data() + gate * stride_);
    }
  }

  // As in ONNX Runtime, an empty sequence ends in a state of zeros.
  void start_state(const float* initial, float* state) const {
    for (int64_t row = 0; row < entries_.size(); ++row) {
      const int64_t offset = first_state() + row * work_.hidden;
      if (initial != nullptr && length_of(row) > 0) {
        std::copy_n(initial + offset, work_.hidden, state + offset);
      } else {
        std::fill_n(state + offset, work_.hidden, 0.0F);
      }
    }
  }

  // to = state @ the weights of these gates + their bias
  void multiply_state(const float* state, Range gates, float* to, const Threads& threads) const {
    const float* panels = work_.state_weights + (direction_ * width_ + gates.begin * stride_) * work_.hidden;
    const float* bias = biases_.data() + width_ + gates.begin * stride_;
    // Cutting such a product into blocks would take as long as computing it.
    if (!is_large(work_)) {
      return float_kernel().multiply({.rows = entries_.size(),
                                      .k = work_.hidden,
                                      .panels = gates.size() * stride_ / kPanel,
                                      .left = as_packed(Rows{state, work_.hidden}),
                                      .right = as_packed(Rows{panels, work_.hidden * kPanel}),
                                      .bias = bias,
                                      .sums = {to, gates.size() * stride_}});
    }
    linear({.rows = entries_.size(),
            .k = work_.hidden,
            .columns = gates.size() * stride_,
            .input = state,
            .weights = {.panels = reinterpret_cast<const std::byte*>(panels)},
            .epilogue = {.bias = bias},
            .output = to},
           threads);
  }

  void take_step(int64_t step, const Threads& threads) const {
    const bool goes_backwards = direction_ == 1 || work_.first_goes_backwards;
    const auto for_each_row = [&](const auto& body) {
      for (int64_t row = 0; row < entries_.size(); ++row) {
        if (step < length_of(row)) body(row, goes_backwards ? length_of(row) - 1 - step : step);
      }
    };
    // Such a cell's candidate waits for its reset gate.
    const bool resets_first = work_.cell == RecurrentLayer::kGru;
    const Rows from_state{from_state_.data(), resets_first ? 2 * stride_ : width_};
    multiply_state(hidden_.data, {0, from_state.stride / stride_}, from_state_.data(), threads);
    if (resets_first) {
      std::fill_n(reset_state_.data(), entries_.size() * work_.hidden, 0.0F);
      for_each_row([&](int64_t row, int64_t time) { reset(row, time, from_state.row(row)); });
      multiply_state(reset_state_.data(), {2, 3}, candidates_.data(), threads);
    }
    for_each_row([&](int64_t row, int64_t time) {
      if (work_.cell == RecurrentLayer::kLstm) return update_lstm(row, time, from_state.row(row));
      update_gru(row, time, from_state.row(row),
                 resets_first ? candidates_.data() + row * stride_ : from_state.row(row) + 2 * stride_);
    });
  }

  // The input's share of a gate's argument. `place` counts through all the gates.
  HWY_INLINE Vector input_term(const float* from_input, int64_t place) const {
    return hn::Add(load(from_input + place), load(biases_.data() + place));
  }
  HWY_INLINE Vector argument(const float* from_input, const float* from_state, int64_t gate, int64_t i) const {
    return hn::Add(input_term(from_input, gate * stride_ + i), load(from_state + gate * stride_ + i));
  }

  HWY_FLATTEN void update_lstm(int64_t row, int64_t time, const float* from_state) const {
    const float* from_input = gates_from_input(row, time);
    float* cell = work_.last_cell + first_state() + row * work_.hidden;
    float* result = output(row, time);
    for_each_vector(work_.hidden, [&](int64_t i, auto lanes) {
      const auto gate = [&](int64_t index) { return argument(from_input, from_state, index, i); };
      const Vector admitted = times_sigmoid(hyperbolic_tangent(gate(3)), gate(0));
      const Vector memory = hn::Add(times_sigmoid(lanes.load(cell + i), gate(2)), admitted);
      const Vector state = times_sigmoid(hyperbolic_tangent(memory), gate(1));
      lanes.store(memory, cell + i);
      lanes.store(state, hidden_.row(row) + i);
      lanes.store(state, result + i);
    });
  }

  HWY_FLATTEN void reset(int64_t row, int64_t time, const float* from_state) const {
    const float* from_input = gates_from_input(row, time);
    for_each_vector(work_.hidden, [&](int64_t i, auto lanes) {
      const Vector kept = times_sigmoid(lanes.load(hidden_.row(row) + i), argument(from_input, from_state, 1, i));
      lanes.store(kept, reset_state_.data() + row * work_.hidden + i);
    });
  }

  HWY_FLATTEN void update_gru(int64_t row, int64_t time, const float* from_state, const float* candidates) const {
    const float* from_input = gates_from_input(row, time);
    float* result = output(row, time);
    const bool resets_now = work_.cell == RecurrentLayer::kGruLinearBeforeReset;
    for_each_vector(work_.hidden, [&](int64_t i, auto lanes) {
      Vector recalled = load(candidates + i);
      if (resets_now) recalled = times_sigmoid(recalled, argument(from_input, from_state, 1, i));
      const Vector candidate = hyperbolic_tangent(hn::Add(input_term(from_input, 2 * stride_ + i), recalled));
      const Vector update = sigmoid(argument(from_input, from_state, 0, i));
      const Vector state = hn::MulAdd(update, hn::Sub(lanes.load(hidden_.row(row) + i), candidate), candidate);
      lanes.store(state, hidden_.row(row) + i);
      lanes.store(state, result + i);
    });
  }

  const RecurrentLayer& work_;
  const float* from_input_;
  int64_t direction_;
  Range entries_;
  // Of one gate, and of all.
  int64_t stride_;
  int64_t width_;
  MutableRows hidden_;
  Scratch from_state_;
  Scratch reset_state_;
  Scratch candidates_;
  // Those of the input's gates, and then those of the state's.
  Scratch biases_;
};

}  // namespace

void run_recurrent_layer(const RecurrentLayer& work, const Threads& threads) {
  const int64_t width = work.gates() * work.gate_stride();
  const Scratch from_input(work.steps * work.batch * work.directions * width);
  if (work.steps > 0) {
    linear({.rows = work.steps * work.batch,
            .k = work.features,
            .columns = work.directions * width,
            .extensions = work.extensions,
            .input = work.input,
            .weights = {.panels = reinterpret_cast<const std::byte*>(work.input_weights)},
            .output = from_input.data()},
           threads);
  }

  // From this many rows on, a step's time no longer goes to reading the weights.
  constexpr int64_t kRowsOfAPart = 12;
  // Weights that each thread can keep in its cache cost little to read again, so a small batch is shared out too.
  const int64_t for_all_threads = is_large(work) ? 1 : std::min(ceil_div(threads.width(), work.directions), work.batch);
  const int64_t parts = std::max(ceil_div(work.batch, kRowsOfAPart), for_all_threads);
  const auto run_part = [&](int64_t index, const Threads& inner) {
    Sequences(work, from_input.data(), index / parts, part_of(work.batch, parts, index % parts)).run(inner);
  };
  const int64_t count = work.directions * parts;
  if (is_large(work) && count < threads.width()) {
    for (int64_t index = 0; index < count; ++index) run_part(index, threads);
    return;
  }
  threads.for_ranges(count, work.steps * width * work.hidden / 8, [&](Range range) {
    for (int64_t index = range.begin; index < range.end; ++index) run_part(index, CallingThread());
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
