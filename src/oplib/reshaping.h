// ONNX's operators that only change a shape, as steps of a Chain.
#pragma once

#include "operators/chain/chain.h"
#include "oplib/operator.h"

namespace cleave::oplib {

class Reshaping {
 public:
  // Empty if the operator is not one of them.
  static std::optional<Reshaping> of(std::string_view name, const Attributes& attributes);

  // The new shape of the call's first input, which has `from`. Fails where ONNX Runtime would.
  Ints apply(const Invocation& call, const Ints& from) const;

 private:
  // In the order of abi::chain::kViews.
  enum Kind : uint8_t { kReshape, kFlatten, kSqueeze, kUnsqueeze };

  Reshaping(Kind kind, const Attributes& attributes);

  Kind kind_;
  bool allows_zero_;
  int64_t axis_;
};

}  // namespace cleave::oplib
