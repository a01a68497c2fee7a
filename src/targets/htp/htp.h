// Qualcomm's Hexagon Tensor Processor, through ONNX Runtime's QNN provider: what it computes correctly, and rewrites
// that bring more of a model within that.
#pragma once

#include <string>

#include "ops/executor.h"
#include "rewrite/rewriter.h"
#include "targets/htp/integer_ranges.h"

namespace cleave::htp {

// It has RMSNormalization, which keeps its accuracy where the spelled-out form overflows, and not yet Swish.
inline constexpr int kOpset = 23;
inline constexpr int64_t kHighestRank = 5;

struct Soc {
  std::string_view name;
  int model;
  int arch;

  // Whether it multiplies 16-bit integers by 16-bit integers, and not only by bytes.
  bool has_wide_products() const { return arch >= 73; }
};

// Throws UsageError for a chip that is not known: the provider would quietly simulate it in fp32.
const Soc& find_soc(std::string_view name);

// Throws Error that names every free dimension of the inputs, and the flags that fix them.
void require_fixed_shapes(const Graph& graph);

// The table of what is supported. Forms that the HTP accepts but computes wrongly are not.
class Support {
 public:
  // Empty if the node is supported.
  std::string why_not(const Node& node);

 private:
  IntegerRanges ranges_;
};

// The runtime folds such a value before the provider sees it.
bool is_fixed(const Value* value);
// The Resize forms that come out right.
bool is_safe_resize(const Node& node);

// `executor` must outlive the rules.
Rules spelling_rules(Executor& executor);
Rules accuracy_rules(bool will_be_quantised = false);
// What respell-gelu makes of this node, on the operand `x`.
Value* add_accurate_gelu(Builder& builder, const Node& gelu, Value* x);
// For a source that is quantised already. They need the HTP's opset.
Rules standard_quantiser_rules();
Rules quantised_operand_rules();
Rules integer_rules();
// These come after canonical form, which would undo them.
Rules rank_rules();

// For a model that is not split: what would fall back to the CPU, and that nothing was measured.
std::string summary_of_support(const Graph& graph);

}  // namespace cleave::htp
