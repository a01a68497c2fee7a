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
  EXPECT_EQ(run_in_child([] { ::_exit(7); }, 60), "failed with exit code 7");
  EXPECT_EQ(run_in_child([] { std::raise(SIGFPE); }, 60), "crashed (Floating point exception)");
  EXPECT_EQ(run_in_child([] { ::pause(); }, 0.05), "gave no answer in 0.05 s");
}

TEST(Child, CrashesPastTheHostsHandler) {
  struct sigaction swallowing{};
  swallowing.sa_handler = [](int) { ::_exit(0); };
  struct sigaction before{};
  ASSERT_EQ(::sigaction(SIGSEGV, &swallowing, &before), 0);
  EXPECT_EQ(run_in_child([] { std::raise(SIGSEGV); }, 60), "crashed (Segmentation fault)");
  ::sigaction(SIGSEGV, &before, nullptr);
}

}  // namespace
}  // namespace cleave
