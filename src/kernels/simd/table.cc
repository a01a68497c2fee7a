#include "kernels/simd/vector.h"

namespace cleave::kernels::CLEAVE_ISA {

#define CLEAVE_ENTRY(name, Work) name,
extern const KernelTable kTable{CLEAVE_KERNELS(CLEAVE_ENTRY)};
#undef CLEAVE_ENTRY

}  // namespace cleave::kernels::CLEAVE_ISA
