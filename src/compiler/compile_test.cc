#include <gtest/gtest.h>

#include <filesystem>

#include "base/output.h"
#include "compiler/compilation.h"
#include "formats/onnx/onnx.h"
#include "rules/canonical/canonical.h"
#include "testing/models.h"

namespace cleave {
namespace {

// Right for some Abs nodes of the test's graph, and wrong for one.
Outcome remove_abs(const Node& root, Patch& patch) { return patch.replace(root, root.input(0)); }

PipelineResult pipeline_with_a_wrong_rule(Model& model, Executor& /*executor*/, const PipelineOptions& options) {
  Rewriter rewriter(model, options.rewrite);
  rewriter.run(concatenate({{{"remove-abs", "", {&op::Abs}, remove_abs}}, no_op_rules()}));
  return {rewriter.fired(), rewriter.patch_count()};
}

class WrongRule : public ::testing::Test {
 protected:
  void SetUp() override {
    const ParsedModel parsed = testing::parse(R"(g (f32[N,8] x) => (y) {
      a = Identity(x)  b = Exp(a)  harmless = Abs(b)  c = Identity(harmless)  d = Sin(c)
      guilty = Abs(d)
      e = Identity(guilty)  f = Exp(e)  later = Abs(f)  y = Neg(later) })");
    onnx_format::write_file(*parsed.model, source_);
  }

  std::string failure(const CompileOptions& options) const {
    try {
      compile_with(pipeline_with_a_wrong_rule, source_, options);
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
  EXPECT_NE(message.find("remove-abs, at Abs \"guilty\""), std::string::npos) << message;
  EXPECT_NE(message.find("--disable remove-abs"), std::string::npos) << message;
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(WrongRule, IsHarmlessWhereItsNodeIsKept) {
  EXPECT_EQ(failure({.output = result_, .keep = {"guilty"}}), "");
  EXPECT_TRUE(std::filesystem::exists(result_));
}

// ONNX Runtime has no kernel for it.
Outcome negate_in_bf16(const Node& root, Patch& patch) {
  Value* narrow = patch.add(op::Cast, {root.input(0)}, {{"to", DType::kBF16}});
  return patch.replace(root, patch.add(op::Cast, {patch.add(op::Neg, {narrow})}, {{"to", DType::kF32}}));
}

TEST(UnloadableResult, DiffersEvenIfNoMadeUpInputSuitsTheSource) {
  const TemporaryFolder folder;
  const ParsedModel parsed = testing::parse("g (f32[N] x) => (y) { a = Abs(x)  y = Reshape(a, [37,41]) }");
  onnx_format::write_file(*parsed.model, folder.file("source.onnx"));
  const auto pipeline = [](Model& model, Executor& /*executor*/, const PipelineOptions& options) {
    Rewriter rewriter(model, options.rewrite);
    rewriter.run({{"negate-in-bf16", "", {&op::Abs}, negate_in_bf16}});
    return PipelineResult{rewriter.fired(), rewriter.patch_count()};
  };
  EXPECT_EQ(compile(folder.file("source.onnx")).verification.status, Verification::Status::kInconclusive);
  EXPECT_THROW(compile_with(pipeline, folder.file("source.onnx"), {}), MismatchError);
}

}  // namespace
}  // namespace cleave
