#include <gtest/gtest.h>

#include <filesystem>

#include "base/output.h"
#include "compiler/compilation.h"
#include "formats/onnx/onnx.h"
#include "ops/expr/expr.h"
#include "rules/canonical/canonical.h"
#include "targets/common/stages.h"
#include "targets/onnx/target.h"
#include "tensor/npy.h"
#include "testing/models.h"

namespace cleave {
namespace {

// Right for some Abs nodes of the test's graph, and wrong for one.
Outcome remove_abs(const Node& root, Patch& patch) { return patch.replace(root, root.input(0)); }

// A whole target, which writes ONNX.
TargetDef target_with(Stages (*stages)(const StageContext&)) {
  return {.name = "test", .precisions = {fp32_precision(stages)}, .format = &kOnnxFile};
}

Stages stages_with_a_wrong_rule(const StageContext& /*context*/) {
  const Rule wrong{"remove-abs", "", {&op::Abs}, remove_abs};
  return {{"simplify", {Step{concatenate({{wrong}, no_op_rules()})}}}};
}

class WrongRule : public ::testing::Test {
 protected:
  void SetUp() override {
    const ParsedModel parsed = testing::parse(R"(g (f32[N,8] x) => (y) {
      a = Identity(x)  b = Exp(a)  harmless = Abs(b)  c = Identity(harmless)  d = Sin(c)
      spoiled = Abs(d)
      e = Identity(spoiled)  f = Exp(e)  later = Abs(f)  y = Neg(later) })");
    onnx_format::write_file(*parsed.model, source_);
  }

  std::string failure(const CompileOptions& options,
                      const TargetDef& target = target_with(stages_with_a_wrong_rule)) const {
    try {
      compile_for(target, source_, options);
    } catch (const MismatchError& error) {
      return error.what();
    }
    return "";
  }

  TemporaryFolder folder_;
  std::string source_ = folder_.file("source.onnx");
  std::string result_ = folder_.file("result.onnx");
};

TEST_F(WrongRule, IsNamedWithItsNodeAndNothingIsWritten) {
  const std::string message = failure({.output = result_});
  EXPECT_NE(message.find("remove-abs, at Abs \"spoiled\""), std::string::npos) << message;
  EXPECT_NE(message.find("--disable remove-abs"), std::string::npos) << message;
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(WrongRule, IsHarmlessWhereItsNodeIsKept) {
  EXPECT_EQ(failure({.output = result_, .keep = {"spoiled"}}), "");
  EXPECT_TRUE(std::filesystem::exists(result_));
}

// As a model does that reaches its opset only after some folding.
void refuse_any_abs(Model& model) {
  for (const Node& node : model.graph()) {
    if (node.is(op::Abs)) fail("an Abs is left");
  }
}

TEST_F(WrongRule, IsNotNamedWhereEarlierRewritesCouldNotBeChecked) {
  const TargetDef target = target_with([](const StageContext& context) {
    Stages stages = stages_with_a_wrong_rule(context);
    stages.push_back({"check", {{.action = refuse_any_abs}}});
    return stages;
  });
  const std::string message = failure({.output = result_}, target);
  EXPECT_NE(message.find("cannot be checked: an Abs is left"), std::string::npos) << message;
  EXPECT_EQ(message.find("--disable"), std::string::npos) << message;
}

TEST_F(WrongRule, IsNamedInTheLoweringToAFileFormatToo) {
  FileFormat file_format = kOnnxFile;
  file_format.lowering = [](const StageContext& /*context*/) -> Stage {
    return {"layers", {Step{{{"lower-abs", "", {&op::Abs}, remove_abs}}, Legality::kForced}}};
  };
  TargetDef target = target_with([](const StageContext& context) { return Stages{canonicalise_stage(context)}; });
  target.format = &file_format;
  const std::string message = failure({.output = ""}, target);
  EXPECT_NE(message.find("lower-abs, at Abs \"spoiled\""), std::string::npos) << message;
  EXPECT_NE(message.find("--disable lower-abs"), std::string::npos) << message;
}

TEST_F(WrongRule, IsNotSoughtWhereOnlyTheDeviceFails) {
  TargetDef target = target_with([](const StageContext& /*context*/) { return Stages{}; });
  target.checking.open = [](const std::string& /*path*/, const SessionOptions& /*options*/) -> RuntimeSession {
    fail("the device has no Abs");
  };
  target.checking.advice = "Try another device.";
  const std::string message = failure({.output = result_}, target);
  EXPECT_NE(message.find("only on the device.\n  Try another device."), std::string::npos) << message;
}

// ONNX Runtime has no kernel for it.
Outcome negate_in_bf16(const Node& root, Patch& patch) {
  Value* narrow = patch.add(op::Cast, {root.input(0)}, {{attr::kTo, DType::kBF16}});
  return patch.replace(root, patch.add(op::Cast, {patch.add(op::Neg, {narrow})}, {{attr::kTo, DType::kF32}}));
}

TEST(UnloadableResult, DiffersEvenIfNoMadeUpInputSuitsTheSource) {
  const TemporaryFolder folder;
  const ParsedModel parsed = testing::parse("g (f32[N] x) => (y) { a = Abs(x)  y = Reshape(a, [37,41]) }");
  onnx_format::write_file(*parsed.model, folder.file("source.onnx"));
  const TargetDef target = target_with([](const StageContext& /*context*/) -> Stages {
    const Rule rule{"negate-in-bf16", "", {&op::Abs}, negate_in_bf16};
    return {{"convert", {Step{{rule}}}}};
  });
  EXPECT_EQ(compile(folder.file("source.onnx")).verification.status, Verification::Status::kInconclusive);
  EXPECT_THROW(compile_for(target, folder.file("source.onnx"), {}), MismatchError);
}

// Its result has kPercent of the error that it aims at.
template <int kPercent>
Stage quantise_and_overshoot(const StageContext& context) {
  context.result.quantisation.max_error = context.options.max_error;
  const auto scale = [&context](const Node& root, Patch& patch) {
    const double error = context.options.aimed_error * kPercent / 100;
    return patch.replace(root, Expr(patch, root.input(0)) * (-1 - error));
  };
  return {"quantise", {Step{{{"scale", "", {&op::Neg}, scale, RuleKind::kQuantisation}}}}};
}

TEST(QuantisedResult, IsMadeAgainOnlyIfItMissesTheLimitNarrowly) {
  const TemporaryFolder folder;
  const ParsedModel parsed = testing::parse("g (f32[8] x) => (y) { y = Neg(x) }");
  onnx_format::write_file(*parsed.model, folder.file("source.onnx"));
  write_npz({{"x", Tensor::filled(DType::kF32, {8}, 3)}}, folder.file("sample.npz"));
  const auto error_with = [&](Stage (*quantisation)(const StageContext&)) {
    TargetDef target = target_with([](const StageContext& /*context*/) { return Stages{}; });
    target.precisions.push_back({.id = Precision::kInt8,
                                 .name = "int8",
                                 .stages = target.precisions.front().stages,
                                 .quantisation = quantisation,
                                 .default_max_error = 0.02});
    CompileOptions options{.precision = Precision::kInt8};
    options.data = folder.file("sample.npz");
    return compile_for(target, folder.file("source.onnx"), options).quantisation.error;
  };
  EXPECT_NEAR(error_with(quantise_and_overshoot<100>), 0.0198, 1e-5);
  EXPECT_NEAR(error_with(quantise_and_overshoot<110>), 0.019, 1e-5);
  EXPECT_THROW(error_with(quantise_and_overshoot<150>), MismatchError);
}

}  // namespace
}  // namespace cleave
