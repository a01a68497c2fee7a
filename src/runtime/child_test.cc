#include "runtime/child.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"

namespace cleave {
namespace {

TEST(Child, ReportsEachWayOfEnding) {
  EXPECT_EQ(run_in_child([] {}, 60), "");
  EXPECT_EQ(run_in_child([] { fail("no room"); }, 60), "failed: no room");
  EXPECT_EQ(run_in_child([] { std::raise(SIGFPE); }, 60), "crashed (Floating point exception)");
  EXPECT_EQ(run_in_child([] { ::pause(); }, 0.05), "gave no answer in 0.05 s");
}

}  // namespace
}  // namespace cleave
