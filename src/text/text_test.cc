#include "text/text.h"

#include <gtest/gtest.h>

#include "testing/graph_equality.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

std::string error_in(std::string_view text) {
  try {
    parse(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Text, WhatIsPrintedParsesToTheSameGraph) {
  const ParsedModel original = parse(R"(g (f32[B,2*T,4] x, bool c, f16[2] h) => (y, z) {
    "a:0", rest = Split<axis=-1>(x, [1,3])
    low = Clip("a:0", _, 1e-5)
    m = MatMul(rest, f32[3,5]{...})
    y = If<then_branch=() => (t) { t = Max(low, -inf.) }, else_branch=() => (e) { e = ReduceSum(m, [2]) }>(c)
    w = acme.Op<mode="fast", sizes=[1.5,2.0], fill=i32[1]{7}>(h) : f16[2]
    z = Mul(w, 0.5) })");
  const std::string printed = print_graph(original.model->graph());
  EXPECT_NE(printed.find("Split<axis=2>(x, [1,3])  # f32[B,2*T,1], f32[B,2*T,3]"), std::string::npos) << printed;
  EXPECT_EQ(first_difference(parse(printed), original.model->graph()), "") << printed;
}

TEST(Text, NamesAndStringsAreEscaped) {
  const ParsedModel original =
      parse(R"(g (f32[4] "5\" \\ \x0a\x1b") => (y) { y = acme.Op<"top k"="\"">("5\" \\ \x0a\x1b") : f32[4] })");
  EXPECT_EQ(original.model->graph().input_ports().front().name, "5\" \\ \n\x1b");
  const std::string printed = print_graph(original.model->graph());
  EXPECT_NE(printed.find(R"(acme.Op<"top k"="\"">("5\" \\ \x0a\x1b"))"), std::string::npos) << printed;
}

TEST(Text, AcceptsWindowsLineEndsAndAByteOrderMark) {
  EXPECT_EQ(error_in("\xEF\xBB\xBFg (f32[4] x) => (y) {\r\n  y = Neg(x)  # comment\r\n}\r\n"), "");
}

TEST(Text, ErrorsNameTheLine) {
  EXPECT_EQ(error_in("g (f32[4] x) => (y) {\n y = Neg(q) }"), "line 2: \"q\" is not defined");
  EXPECT_EQ(error_in("g (f32[4] x) => (y) {\n\n y = Neg(x"), "line 3: expected ')', found the end");
}

}  // namespace
}  // namespace cleave::testing
