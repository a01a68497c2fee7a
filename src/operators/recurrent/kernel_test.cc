#include "operators/recurrent/recurrent.h"
#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

std::string layer(bool is_lstm, int directions, int hidden, const std::string& settings) {
  const int gates = is_lstm ? 4 : 3;
  return format(R"(g (f32[T,B,21] x, i32[B] lengths, f32[{0},B,{1}] h, f32[{0},B,{1}] c) => (y, last{2}) {{
      y, last{2} = {3}<hidden_size={1}, {4}>(x, f32[{0},{5},21]{{...}}, f32[{0},{5},{1}]{{...}}, f32[{0},{6}]{{...}}, _, h{7})
    }})",
                directions, hidden, is_lstm ? ", cell" : "", is_lstm ? "LSTM" : "GRU", settings, gates * hidden,
                2 * gates * hidden, is_lstm ? ", c" : "");
}

std::vector<std::string> all_layers(int hidden) {
  std::vector<std::string> layers;
  for (const std::string direction : {"forward", "reverse", "bidirectional"}) {
    const int directions = direction == "bidirectional" ? 2 : 1;
    const std::string settings = format("direction=\"{}\"", direction);
    layers.push_back(layer(true, directions, hidden, settings));
    layers.push_back(layer(false, directions, hidden, settings));
    layers.push_back(layer(false, directions, hidden, settings + ", linear_before_reset=1"));
  }
  return layers;
}

TEST(RecurrentKernel, GivesWhatItsBodyDoes) {
  const Tensor lengths = Tensor::of_ints(DType::kI32, {4}, Ints{6, 1, 0, 4});
  for (const std::string& graph : all_layers(19)) {
    const KernelCase c = KernelCase(graph).rewritten_by(recurrent_kernel_rules()).within(2e-5);
    c.matches_body({{"T", 5}, {"B", 1}});
    c.matches_body({{"T", 2}, {"B", 27}});
    c.with(", _, h", ", lengths, h").given({{"lengths", lengths}}).matches_body({{"T", 6}, {"B", 4}});
  }
}

TEST(RecurrentKernel, SharesALargeStepBetweenThreads) {
  KernelCase(layer(true, 1, 400, R"(direction="forward")"))
      .rewritten_by(recurrent_kernel_rules())
      .given({{"h", Tensor::filled(DType::kF32, {1, 1, 400}, 0.01)}})
      .within(2e-5)
      .matches_body({{"T", 2}, {"B", 1}});
}

TEST(LowerRecurrent, DeclinesTheVariantsThatItHasNoKernelFor) {
  const auto with = [](const std::string& settings) {
    return RuleCase("lower-recurrent", layer(true, 1, 3, settings));
  };
  with("clip=2.0").declines("clips");
  with("input_forget=1").declines("coupled");
  with(R"(direction="forward")").with("h, c)", "h, c, f32[1,9]{...})").declines("peepholes");
}

}  // namespace
}  // namespace cleave::testing
