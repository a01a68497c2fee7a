#include "formats/onnx/onnx.h"
#include "formats/onnx/signatures.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

std::string error_in(std::string_view statement) {
  try {
    parse(format("g (f32[2,3] x) => (y) {{ y = {} }}", statement));
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(AttributeSchema, IsCheckedWhenANodeIsMade) {
  EXPECT_EQ(error_in("Concat<axis=1>(x, x)"), "");
  EXPECT_TRUE(error_in("Concat(x, x)").ends_with("the attribute \"axis\" is missing"));
  EXPECT_TRUE(error_in("Concat<axis=1.5>(x, x)").ends_with("the attribute \"axis\" must be an integer"));
  EXPECT_TRUE(error_in("Concat<axis=1, axes=[1]>(x, x)").ends_with("it takes no attribute \"axes\""));
}

TEST(AttributeSchema, KeysConvertToAndFromWhatOnnxStores) {
  const Attributes attributes{{attr::kKeepdims, true}, {attr::kTo, DType::kF16}, {attr::kAlpha, 0.1}};
  EXPECT_EQ(*attributes.find("keepdims"), Attribute::named("keepdims", 1));
  EXPECT_EQ(*attributes.find("to"), Attribute::named("to", 10));
  EXPECT_EQ(attributes.get(attr::kTo), DType::kF16);
  EXPECT_EQ(attributes.get(attr::kAlpha), 0.1F);
  EXPECT_EQ(attributes.get_or(attr::kMode, "constant"), "constant");
  EXPECT_THROW(attributes.get(attr::kAxis), Error);
  static_assert(!std::constructible_from<Attribute, Attr<int64_t>, double>);
  static_assert(!std::constructible_from<Attribute, Attr<bool>, const char*>);
  static_assert(!std::constructible_from<Attribute, const char*, int64_t>);
}

// A node with an attribute that its entry lacks would be left opaque.
TEST(AttributeSchema, TheTableDeclaresAllThatOnnxDoes) {
  const std::set<std::string> subgraphs{"body", "else_branch", "then_branch"};
#define CLEAVE_ADDRESS(Name) &op::Name,
  for (const OpDef* op : {CLEAVE_OPERATORS(CLEAVE_ADDRESS)}) {
#undef CLEAVE_ADDRESS
    if (!op->domain.empty()) continue;
    const onnx_format::Signature* signature = onnx_format::find_signature(op->name, onnx_format::kNewestOpset);
    ASSERT_NE(signature, nullptr) << op->name;
    for (const std::string& name : signature->attribute_names) {
      EXPECT_TRUE(op->attributes.declares(name) || subgraphs.contains(name)) << op->name << " lacks " << name;
    }
    for (const Attribute& standard : signature->defaults) {
      EXPECT_EQ(op->attributes.violation({standard}).find("must be"), std::string::npos)
          << op->name << " " << standard.name;
    }
  }
}

}  // namespace
}  // namespace cleave::testing
