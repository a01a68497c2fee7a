#include <gtest/gtest.h>

#include <filesystem>

#include "base/output.h"
#include "formats/onnx/data_files.h"
#include "formats/onnx/onnx.h"
#include "testing/models.h"

namespace cleave::onnx_format {
namespace {

// Each weight takes 16,384 bytes.
constexpr const char* kThreeLayers = R"(
    g (f32[N,64] x) => (y) {
      u = f32[64,64]{...}  v = f32[64,64]{...}  w = f32[64,64]{...}
      a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w)
    })";

TEST(DataFiles, KeepToTheLargestSizeAndReadBackWhole) {
  constexpr uint64_t kLargest = 45'000;
  const ParsedModel parsed = testing::parse(kThreeLayers, 21);
  const TemporaryFolder folder;
  write_file(*parsed.model, folder.file("m.onnx"), {.data_file = {"m.onnx_data", kLargest}});
  const std::set<std::string> names = data_files_of(folder.file("m.onnx")).names;
  EXPECT_EQ(names, (std::set<std::string>{"m.onnx_data", "m.onnx_data_1"}));
  for (const std::string& name : names) EXPECT_LE(std::filesystem::file_size(folder.file(name)), kLargest);
  const std::string read_back = write_bytes(*read_file(folder.file("m.onnx")).model);
  EXPECT_EQ(testing::first_disagreement(parsed.model->graph(), write_bytes(*parsed.model), read_back), "");
}

TEST(DataFiles, RefuseAWeightThatFitsNone) {
  const TemporaryFolder folder;
  const WriteOptions options{.data_file = {"m.onnx_data", 16'000}};
  EXPECT_THROW(write_file(*testing::parse(kThreeLayers, 21).model, folder.file("m.onnx"), options), Error);
}

}  // namespace
}  // namespace cleave::onnx_format
