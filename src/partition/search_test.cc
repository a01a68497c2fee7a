#include "partition/search.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/strings.h"
#include "testing/models.h"

namespace cleave {
namespace {

constexpr std::string_view kChain = R"(g (f32[64,64] x) => (y) {
  w = f32[64,64]{...}
  a = MatMul(x, w)  b = Exp(a)  c = MatMul(b, w)  d = Sin(c)  e = MatMul(d, w)  f = Tanh(e)  y = MatMul(f, w)
})";

// A device on which each node of the chain adds its own noise, and which fails on what `fails` says.
class MadeUpBench final : public TestBench {
 public:
  std::map<std::string, double> added_noise;
  double rounding = 1e-8;
  std::function<bool(const std::string& nodes)> fails = [](const std::string&) { return false; };
  int runs = 0;

  static std::string names(const Segment& segment) {
    return join(segment.nodes, "", [](const Node* node) { return node->output()->label(); });
  }

  std::string failure_of(const Segment& segment) override { return fails(names(segment)) ? "crashed" : ""; }

  Measurement watch(const Plan& plan, const Values& /*watched*/, size_t /*sample*/) override { return measure(plan); }

  Measurement measure(const Plan& plan) override {
    ++runs;
    Measurement measurement;
    double noise = 1e-20;
    for (size_t i = 0; i < plan.segments.size(); ++i) {
      const Segment& segment = plan.segments[i];
      if (segment.device == "npu" && fails(names(segment))) return {.failed_segment = i, .failure = "crashed"};
      for (const Node* node : segment.nodes) {
        if (segment.device == "npu") noise += rounding + added_noise[node->output()->label()];
        measurement.noise[node->output()] = noise;
      }
    }
    measurement.db = -10 * std::log10(noise);
    return measurement;
  }
};

class Searching : public ::testing::Test {
 protected:
  // "npu:abc cpu:d ..."
  std::string layout(double min_db) {
    result = search_plan(workload, placements, {}, "npu", min_db, bench);
    return join(result.plan.segments, " ",
                [](const Segment& segment) { return segment.device + ":" + MadeUpBench::names(segment); });
  }

  ParsedModel parsed = testing::parse(kChain);
  Workload workload{*parsed.model, {}};
  Placements placements{workload.tasks().size(), {"npu"}};
  MadeUpBench bench;
  SearchResult result;
};

TEST_F(Searching, RunsOnceIfThatIsAccurate) {
  EXPECT_EQ(layout(60), "npu:abcdefy");
  EXPECT_EQ(bench.runs, 1);
}

TEST_F(Searching, MovesOnlyTheNodeThatCostsTheAccuracy) {
  bench.added_noise = {{"b", 2e-6}, {"d", 1e-2}};
  EXPECT_EQ(layout(50), "npu:abc cpu:d npu:efy");
  EXPECT_EQ(bench.runs, 3);
}

TEST_F(Searching, FindsACulpritThatAWorseOneHid) {
  bench.added_noise = {{"b", 1e-1}, {"f", 1e-3}};
  EXPECT_EQ(layout(50), "npu:a cpu:b npu:cde cpu:f npu:y");
}

TEST_F(Searching, NeverGivesUpMostOfTheWork) {
  bench.rounding = 1e-7;
  EXPECT_EQ(layout(90), "npu:abcdefy");
  EXPECT_LT(result.measurement.db, 90);
  EXPECT_GT(result.tried.size(), 1);
  for (const TriedPlan& tried : result.tried) EXPECT_GE(tried.share, 0.5);
}

TEST_F(Searching, BisectsToTheNodeThatFails) {
  bench.fails = [](const std::string& nodes) { return nodes.find('f') != std::string::npos; };
  EXPECT_EQ(layout(60), "npu:abcde cpu:f npu:y");
  placements[5].is_pinned = true;
  EXPECT_THROW(layout(60), Error);
}

TEST_F(Searching, CutsASegmentThatFailsOnlyAsAWhole) {
  bench.fails = [](const std::string& nodes) { return nodes.size() > 4; };
  EXPECT_EQ(layout(60), "npu:abc npu:defy");
}

}  // namespace
}  // namespace cleave
