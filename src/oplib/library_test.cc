#include <atomic>
#include <thread>

#include "ir/builder.h"
#include "ops/ops.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

TEST(KernelLibrary, GivesTheSameBitsToConcurrentRunsOfAnySize) {
  const ParsedModel parsed = parse(R"(
    g (f32[1,H,H,32] x) => (y) {
      a = ai.cleave.Convolution<channels=32, kernel_shape=[3,3], pads=[1,1,1,1], norm_groups=4, norm_epsilon=1e-5>(
          x, f32[2,3,3,32,16]{...}, _, x, f32[32]{...}, f32[32]{...})
      b = ai.cleave.DepthwiseConvolution<kernel_shape=[3,3]>(a, f32[3,3,32]{...})
      c = ai.cleave.Convolution<channels=32, kernel_shape=[2,2], strides=[2,2]>(b, f32[2,2,2,32,16]{...})
      y = ai.cleave.Linear<channels=40, activation="gelu">(c, f32[3,32,16]{...}, _, _, f32[3,32,16]{...})
    })");
  const std::string file = to_onnx(*parsed.model);
  const RuntimeSession alone = open_with_kernels(file, instruction_sets().front(), 1);
  const RuntimeSession shared = open_with_kernels(file, instruction_sets().front(), 3);
  std::atomic<int> mismatches = 0;
  std::vector<std::jthread> callers;
  for (const int64_t side : {9, 24, 50, 97}) {
    const Feed feed = make_feed(parsed.model->graph(), {.sizes = {{"H", side}}});
    callers.emplace_back([&, feed, expected = alone.run(feed)] {
      for (int run = 0; run < 10; ++run) mismatches += shared.run(feed) == expected ? 0 : 1;
    });
  }
  callers.clear();
  EXPECT_EQ(mismatches, 0);
}

TEST(KernelLibrary, RefusesAnUnknownInstructionSet) {
  const ParsedModel parsed = parse("g (f32[2] x) => (y) { y = Neg(x) }");
  EXPECT_NO_THROW(open_with_kernels(to_onnx(*parsed.model), "portable", 1));
  EXPECT_THROW(open_with_kernels(to_onnx(*parsed.model), "mmx", 1), Error);
}

// A node that nothing checks before the library does, as in a file that another program wrote.
std::string outcome_of(std::string_view name, const std::vector<std::optional<Ints>>& shapes,
                       const Attributes& attributes) {
  const ParsedModel parsed = parse("g (f32[1] unused) => (y) { y = Neg(unused) }");
  Graph& graph = parsed.model->graph();
  Feed feed{{"unused", Tensor::filled(DType::kF32, {1}, 0)}};
  Values inputs;
  for (const std::optional<Ints>& shape : shapes) {
    const std::string port = format("x{}", inputs.size());
    inputs.push_back(shape ? graph.add_input({port}, {DType::kF32, to_shape(*shape)}) : nullptr);
    if (shape) feed.emplace(port, Tensor::filled(DType::kF32, *shape, 1));
  }
  NodeSpec spec(opaque_op(kCleaveDomain, name), inputs, attributes);
  spec.declared = {Type{DType::kF32}};
  graph.add_output({"result"}, GraphBuilder(graph).add_node(std::move(spec)).output());
  try {
    open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 1).run(feed);
    return "it ran";
  } catch (const Error& error) {
    return error.what();
  }
}

class Call {
 public:
  Call(std::string_view name, const std::vector<Ints>& shapes, Attributes attributes)
      : name_(name), shapes_(shapes.begin(), shapes.end()), attributes_(std::move(attributes)) {}

  Call with(const Attributes& changes) const {
    Call changed = *this;
    changed.attributes_ = attributes_.with(changes);
    return changed;
  }

  Call with_input(size_t index, const Ints& shape) const {
    Call changed = *this;
    changed.shapes_.resize(std::max(shapes_.size(), index + 1));
    changed.shapes_[index] = shape;
    return changed;
  }

  void says(std::string_view message) const {
    const std::string outcome = outcome_of(name_, shapes_, attributes_);
    EXPECT_NE(outcome.find(message), std::string::npos) << "expected \"" << message << "\", but: " << outcome;
  }

 private:
  std::string_view name_;
  std::vector<std::optional<Ints>> shapes_;
  Attributes attributes_;
};

TEST(KernelLibrary, ChecksLinear) {
  const Call call{"Linear", {{2, 5}, {2, 5, 16}}, {{"channels", 20}}};
  call.says("it ran");
  call.with({{"channels", 33}}).says("the weight tensor is [2,5,16], expected [3,5,16]");
  call.with({{"channels", -1}}).says("channels is missing or out of range");
  call.with({{"channels", "many"}}).says("channels is missing");
  call.with({{"activation", "softsign"}}).says("does not know");
  call.with_input(0, {}).says("the input is []");
  call.with_input(0, {2, 6}).says("expected [2,6,16]");
  call.with_input(2, {19}).says("the bias is [19], expected [20]");
  call.with_input(3, {1, 20}).says("the residual is [1,20], expected [2,20]");
  call.with_input(4, {1, 5, 16}).says("the gate's weight tensor");
  call.with_input(5, {20}).says("a bias and no weights");
}

TEST(KernelLibrary, ChecksConvolutions) {
  const Call call{"Convolution", {{1, 4, 4, 6}, {1, 3, 3, 6, 16}}, {{"channels", 8}, {"kernel_shape", Ints{3, 3}}}};
  call.says("it ran");
  call.with({{"kernel_shape", Ints{3, 2}}}).says("expected [1,3,2,6,16]");
  call.with({{"kernel_shape", Ints{3, 3, 3}}}).says("size 1, stride 1 and no padding");
  call.with({{"strides", Ints{1, 0}}}).says("strides is [1,0]");
  call.with({{"dilations", Ints{1, INT64_MAX}}}).says("dilations is");
  call.with({{"pads", Ints{1, 1}}}).says("expected 4 numbers");
  call.with({{"pads", Ints{0, -1, 0, 0}}}).says("pads is");
  call.with({{"upsample", 3}}).says("upsample must be");
  call.with({{"norm_groups", 4}}).says("6 channels do not make 4 groups");
  call.with({{"norm_groups", 3}}).says("the gain is missing");
  call.with_input(0, {4, 4, 6}).says("expected rank 4");
  call.with_input(0, {1, 2, 4, 6}).says("the window spans 3");
  call.with_input(0, {0, int64_t{1} << 30, int64_t{1} << 20, 6}).says("smaller sizes");
  call.with_input(3, {1, 4, 4, 8}).says("expected [1,2,2,8]");
  call.with_input(4, {6}).says("no norm_groups");

  const Attributes groups{{"groups", 2}, {"channels", 8}, {"kernel_shape", Ints{3, 3}}};
  const Call grouped{"GroupedConvolution", {{1, 4, 4, 6}, {2, 3, 3, 3, 16}}, groups};
  grouped.says("it ran");
  grouped.with({{"groups", 3}}).says("not a multiple of groups");
  grouped.with({{"groups", 4}}).says("expected channels for 4 groups");
  grouped.with({{"channels", 34}}).says("expected [4,3,3,3,16]");
  grouped.with_input(0, {1, 4, 4, 0}).says("expected channels for 2 groups");

  const Call depthwise{"DepthwiseConvolution", {{1, 4, 4, 6}, {3, 3, 6}}, {{"kernel_shape", Ints{3, 3}}}};
  depthwise.says("it ran");
  depthwise.with_input(0, {1, 4, 4, 7}).says("expected [3,3,7]");
}

TEST(KernelLibrary, ChecksTheTransformerOperators) {
  const Attributes heads{{"heads", 2}, {"kv_heads", 1}, {"head_size", 4}, {"value_size", 4}};
  const Call attention{"Attention", {{2, 3, 8}, {2, 5, 4}, {2, 1, 5, 4}}, heads};
  attention.says("it ran");
  attention.with({{"kv_heads", 3}}).says("not a multiple");
  attention.with({{"offsets", Ints{1, 0, 0}}}).says("expected 2 heads of size 4");
  attention.with({{"offsets", Ints{0, -1, 0}}}).says("offsets is");
  attention.with_input(0, {0, int64_t{1} << 40, 8}).says("smaller sizes");
  attention.with_input(1, {3, 5, 4}).says("in place of 3");
  attention.with_input(2, {2, 1, 4}).says("as many tokens as the key");
  attention.with_input(3, {3, 4}).says("broadcasts to");
  attention.with_input(4, {4, 5}).says("in place of 4");

  const Call rotary{"Rotary", {{2, 3, 8}, {1, 3, 4}, {1, 3, 4}}, heads};
  rotary.says("it ran");
  rotary.with({{"head_size", 3}}).says("odd");
  rotary.with_input(2, {1, 2, 4}).says("in place of 2");

  const Call partial{"PartialRotary", {{2, 3, 5, 8}, {1, 1, 5, 4}, {1, 3, 5, 4}}, {{"head_size", 6}, {"offset", 2}}};
  partial.says("it ran");
  partial.with({{"offset", 3}}).says("at least 9");
  partial.with({{"offset", -1}}).says("head_size and offset is");
  partial.with({{"head_size", 4}}).says("even last size below 4");
  partial.with({{"transposes", 1}}).says("broadcasts to [2,5,3,4]");
  partial.with_input(2, {1, 3, 5, 2}).says("broadcasts to");

  const Call norm{"LayerNorm", {{2, 6}, {6}}, {}};
  norm.says("it ran");
  norm.with_input(1, {5}).says("expected [6]");
  norm.with_input(3, {1, 6}).says("expected [2,6]");
}

TEST(KernelLibrary, ChecksASeparableConvolution) {
  const Call plain{"SeparableConvolution", {{1, 4, 4, 6}, {3, 3, 6}}, {{"kernel_shape", Ints{3, 3}}}};
  plain.says("it ran");
  plain.with_input(1, {3, 3, 7}).says("expected [3,3,6]");
  plain.with_input(4, {1, 1, 1, 5, 16}).says("expected [1,1,1,6,16]");
  plain.with_input(3, {1, 2, 2, 6}).says("no projected_channels");
  plain.with({{"projected_channels", 3}}).says("the projection's weight tensor is missing");
  plain.with({{"program", Ints{15, 0, 1}}, {"program_parameters", std::vector<float>{1, 0}}})
      .says("operand 0 is missing");
}

TEST(KernelLibrary, ChecksTheOperatorsThatMoveElements) {
  const Call padding{"Pad", {{2, 3}}, {{"pads", Ints{0, -1, 1, -2}}}};
  padding.says("it ran");
  padding.with_input(0, {2, 2}).says("as much as is cropped");
  padding.with_input(0, {2}).says("expected rank 2");
  padding.with({{"mode", "edge"}}).says("numbers from 0");
  padding.with({{"mode", "mirror"}}).says("does not know");
  padding.with({{"mode", "wrap"}, {"pads", Ints{0, 1, 0, 1}}}).with_input(0, {2, 0}).says("elements to pad with");

  const Call interleaving{"Interleave", {{2, 3}, {2, 3}}, {}};
  interleaving.says("it ran");
  interleaving.with_input(1, {2, 4}).says("expected [2,3]");
  interleaving.with({{"output_halves", 1}}).says("an even last axis");

  const Call sampling{"GridSample", {{2, 3, 4, 5}, {2, 6, 7, 2}}, {}};
  sampling.says("it ran");
  sampling.with_input(1, {1, 6, 7, 2}).says("expected [2,6,7,2]");
  sampling.with_input(0, {2, 3, 0, 5}).says("pixels to sample");
  sampling.with({{"padding_mode", "reflection"}}).says("does not know");

  const Call transposition{"Transpose", {{2, 3}}, {{"perm", Ints{1, 0}}}};
  transposition.says("it ran");
  transposition.with({{"perm", Ints{1, 1}}}).says("expected a permutation");
  transposition.with_input(0, {2, 3, 4}).says("expected rank 2");
}

TEST(KernelLibrary, ChecksTheOtherImageOperators) {
  const Call norm{"GroupNorm", {{2, 4, 6}, {6}, {6}}, {{"groups", 3}}};
  norm.says("it ran");
  norm.with({{"groups", 0}}).says("groups is missing or out of range");
  norm.with_input(0, {2, 6}).says("rank 3, 4 or 5");
  norm.with_input(2, {3}).says("expected [6]");
  norm.with_input(3, {3, 6}).says("the addend is [3,6], expected [2,6]");

  const Call pool{"Pool", {{1, 4, 4, 6}}, {{"mode", "max"}}};
  pool.says("it ran");
  pool.with({{"mode", "median"}}).says("expected max or average");
  pool.with({{"kernel_shape", Ints{2}}}).says("expected rank 3");

  const Call upsample{"NearestUpsample", {{1, 4, 4, 6}}, {{"factors", Ints{2, 2}}}};
  upsample.says("it ran");
  upsample.with({{"factors", Ints{2, 0}}}).says("factors is [2,0]");
  upsample.with({{"factors", Ints{2, 2, 2}}}).says("expected 2 numbers");
}

TEST(KernelLibrary, ChecksTheUnfoldingOfAVolume) {
  const Attributes window{{"depth_window", Ints{3, 1, 1, 0, 0}}, {"depth_taps", Ints{0, 2}}};
  const Call unfolding{"UnfoldDepth", {{1, 4, 2, 2, 3}}, window};
  unfolding.says("it ran");
  unfolding.with({{"depth_window", Ints{3, 1, 1}}}).says("expected 5 numbers");
  unfolding.with({{"depth_window", Ints{3, 0, 1, 0, 0}}}).says("a step of 0");
  unfolding.with({{"depth_taps", Ints{3}}}).says("expected some of the window's");
  unfolding.with_input(0, {1, 2, 2, 2, 3}).says("the window spans 3");
  unfolding.with_input(0, {4, 2, 2, 3}).says("expected rank 5");

  const Call convolution{"Convolution",
                         {{1, 4, 2, 2, 3}, {1, 1, 1, 1, 6, 16}},
                         window.with({{"channels", 5}, {"kernel_shape", Ints{1, 1, 1}}})};
  convolution.says("it ran");
  convolution.with({{"depth_taps", Ints{1}}}).says("expected [1,1,1,1,3,16]");
  convolution.with({{"kernel_shape", Ints{1, 1}}}).says("needs a window of three axes");
}

}  // namespace
}  // namespace cleave::testing
