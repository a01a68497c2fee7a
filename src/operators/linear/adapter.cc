#include "operators/linear/adapter.h"

namespace cleave::oplib {
namespace {

const Registration kLinear(abi::kLinear, make<Linear<FloatFormat>>);
const Registration kLinearInt16(abi::kLinearInt16, make<Linear<Int16Format>>);
const Registration kLinearInt8(abi::kLinearInt8, make<Linear<Int8Format>>);

}  // namespace
}  // namespace cleave::oplib
