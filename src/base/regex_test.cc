#include "base/regex.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace cleave {
namespace {

TEST(Regex, SearchesTheWholeOfALongName) {
  const auto matches = any_pattern_occurs({"^head$", R"(a*/attn\.\d+$)"});
  EXPECT_TRUE(matches(std::string(100'000, 'a') + "/attn.12"));
  EXPECT_TRUE(matches("head"));
  EXPECT_FALSE(matches("/head/attn_12"));
}

TEST(Regex, ALiteralPatternMatchesOnlyItsText) {
  for (const std::string name :
       {"/up.0/mul[1]", "it's (a|b)+", "back\\/slash\\'", "r\xC3\xA9seau", "not UTF-8: \xFF"}) {
    const std::string pattern = as_literal_pattern(name);
    const auto matches = any_pattern_occurs({"^" + pattern + "$"});
    EXPECT_TRUE(matches(name)) << pattern;
    EXPECT_FALSE(matches(name + "x")) << pattern;
    EXPECT_EQ(pattern.find('\''), std::string::npos);
  }
  EXPECT_EQ(as_literal_pattern("/up.0/mul"), R"(/up\.0/mul)");
}

TEST(Regex, RefusesLookAhead) { EXPECT_THROW(any_pattern_occurs({"^(?!head)"}), UsageError); }

}  // namespace
}  // namespace cleave
