#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "aten/call.h"
#include "base/strings.h"
#include "runtime/libraries.h"
#include "testing/models.h"

namespace cleave::aten {
namespace {

std::string operator_page() {
  std::string page =
      "# PyTorch operators\n\n"
      "Names are ATen's, unless they name another library. Each also stands for its in-place form (`add_`), and a view "
      "for\n"
      "its copying form (`slice_copy`). [pytorch.md](pytorch.md) has the limits.\n\n"
      "This page is made from the table in `src/aten/` by `CLEAVE_UPDATE_DOCS=1 ./dev test unit 'AtenTable*'`.\n\n"
      "| Family | Operators |\n|---|---|\n";
  for (const auto& [family, names] : supported_operators()) {
    page += format("| {} | {} |\n", family, join(names, " ", [](const std::string& name) { return "`" + name + "`"; }));
  }
  return page;
}

TEST(AtenTable, IsWhatTheDocsList) {
  const std::string library = kernel_library_path();
  const std::string path = library.substr(0, library.rfind('/')) + "/../../docs/pytorch-operators.md";
  if (std::getenv("CLEAVE_UPDATE_DOCS") != nullptr) std::ofstream(path) << operator_page();
  EXPECT_EQ(map_file(path).text(), operator_page());
}

TEST(AtenTable, RefusesAnArgumentThatItWouldIgnore) {
  EXPECT_TRUE(Call::bind("aten::relu_", "default", {{.name = "self", .items = {1.0}}})->is_in_place());
  EXPECT_FALSE(Call::bind("aten::no_such_operator", "default", {}).has_value());
  EXPECT_THROW(Call::bind("aten::relu", "out", {{.name = "self", .items = {1.0}}, {.name = "out", .items = {1.0}}}),
               Error);
}

TEST(AtenExpr, PromotesAsPyTorchDoes) {
  const ParsedModel parsed = testing::parse("g (u8[2] a, i8[2] b, f16[2] c, f64[] d, i64[] e, bool[2] f) => (a) {}");
  const Values x = parsed.model->graph().inputs();
  EXPECT_EQ(result_type({x[0], x[1]}), DType::kI16);
  EXPECT_EQ(result_type({x[2], x[3]}), DType::kF16);
  EXPECT_EQ(result_type({x[0], x[3]}), DType::kF64);
  EXPECT_EQ(result_type({x[0], x[4], 300}), DType::kU8);
  EXPECT_EQ(result_type({x[4], 0.5}), DType::kF32);
  EXPECT_EQ(result_type({x[5], 1}), DType::kI64);
}

}  // namespace
}  // namespace cleave::aten
