// Packs matrices that are known only while running into the micro-kernel's panels.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Row p of `panels` becomes [K, kPanel]. Past the last column a panel holds copies of that column.
void pack_rows(Rows rows, int64_t k, int64_t columns, MutableRows panels);
// The same from the transpose, times `factor`.
void pack_columns(Rows columns, int64_t k, int64_t count, float factor, MutableRows panels);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
