#include "base/os/process.h"

#include <gtest/gtest.h>

#include <csignal>

#include "base/error.h"

namespace cleave::os {
namespace {

std::string run_script(const std::string& script, double seconds = 60) {
  return run_child({"/bin/sh", "-c", script}, seconds);
}

TEST(Child, ReportsEachWayOfEnding) {
  EXPECT_EQ(run_script("echo ignored"), "");
  EXPECT_EQ(run_script("printf 'no room' >&3; exit 1"), "failed: no room");
  EXPECT_EQ(run_script("exit 7"), "failed with exit code 7");
  EXPECT_EQ(run_script("ulimit -c 0; kill -FPE $$"), "crashed (Floating point exception)");
  EXPECT_EQ(run_script("exec sleep 60", 0.05), "gave no answer in 0.05 s");
}

TEST(Child, CrashesPastTheHostsHandler) {
  struct sigaction swallowing{};
  swallowing.sa_handler = [](int) { ::_exit(0); };
  struct sigaction before{};
  ASSERT_EQ(::sigaction(SIGSEGV, &swallowing, &before), 0);
  EXPECT_EQ(run_script("ulimit -c 0; kill -SEGV $$"), "crashed (Segmentation fault)");
  ::sigaction(SIGSEGV, &before, nullptr);
}

TEST(Child, ThrowsIfTheProgramIsMissing) { EXPECT_THROW(run_child({"/no/such/program"}, 60), Error); }

}  // namespace
}  // namespace cleave::os
