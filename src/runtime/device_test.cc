#include "runtime/device.h"

#include <gtest/gtest.h>

#include "cleave/error.h"

namespace cleave {
namespace {

using Kind = Device::Kind;

TEST(Device, KnowsTheBuiltInNames) {
  EXPECT_EQ(Device::parse("cpu").kind, Kind::kCpu);
  EXPECT_EQ(Device::parse("htp").kind, Kind::kHtp);
  EXPECT_EQ(Device::parse("webgpu").kind, Kind::kWebGpu);
  EXPECT_EQ(Device::parse("cuda").kind, Kind::kCuda);
  EXPECT_EQ(Device::parse("cuda").index, 0);
  EXPECT_EQ(Device::parse("cuda:12").index, 12);
  EXPECT_EQ(Device::parse("cuda:12").name, "cuda:12");
}

TEST(Device, RefusesMalformedNames) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda1", "cuda:99999999999"})
    EXPECT_THROW(Device::parse(name), UsageError) << name;
}

TEST(Device, TakesTheUsersPlugins) {
  const Providers providers{{"cudax", "libx.so,mode=1"}, {"htp", "libmine.so"}};
  EXPECT_EQ(Device::parse("cudax", providers).kind, Kind::kPlugin);
  EXPECT_EQ(Device::parse("cudax", providers).provider, "libx.so,mode=1");
  EXPECT_EQ(Device::parse("htp", providers).kind, Kind::kHtp);
  EXPECT_EQ(Device::parse("htp", providers).provider, "libmine.so");
}

}  // namespace
}  // namespace cleave
