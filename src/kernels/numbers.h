// The number formats of a product's operands, and the parts of a CPU that multiply them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi/parts.h"

namespace cleave::kernels {

using abi::kPanel;
inline constexpr int64_t kLineBytes = 64;

// Vector instructions that sum several products of integers at once.
enum class DotProducts : uint8_t { kNone, kVnni, kSdot, kSmmla };

// Whether products may run on matrix tiles. See docs/amx.md.
struct Tiles {
  enum Unit : uint8_t { kNone, kHardware, kEmulated };

  Unit unit = kNone;
  // Otherwise the vector kernels keep the sizes at which they are faster.
  bool at_any_size = false;
};

// Whether float products may be paired. See docs/paired-products.md.
enum class Pairs : uint8_t { kNever, kWhereFaster, kAtAnySize };

// What a product may use beyond the vectors that its kernel was compiled for.
struct Extensions {
  DotProducts dot_products = DotProducts::kNone;
  Tiles tiles;
  Pairs pairs = Pairs::kNever;
};

namespace portable {
struct ProductKernel;
}
namespace avx2 {
struct ProductKernel;
}
namespace avx512 {
struct ProductKernel;
}

// For each build, the function that chooses the format's fastest kernel for a product of so many rows. With 0 rows that
// is one on vectors. A format is known by its address.
struct NumberFormat {
  portable::ProductKernel (*portable)(const Extensions& extensions, int64_t rows);
  avx2::ProductKernel (*avx2)(const Extensions& extensions, int64_t rows);
  avx512::ProductKernel (*avx512)(const Extensions& extensions, int64_t rows);
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CLEAVE_DECLARE_CHOOSER_IN(build, chooser)                    \
  namespace build {                                                  \
  ProductKernel chooser(const Extensions& extensions, int64_t rows); \
  }

// Declares `chooser` in each build, and defines the format. It belongs in the namespace cleave::kernels.
#ifdef __x86_64__
#define CLEAVE_NUMBER_FORMAT(name, chooser)    \
  CLEAVE_DECLARE_CHOOSER_IN(portable, chooser) \
  CLEAVE_DECLARE_CHOOSER_IN(avx2, chooser)     \
  CLEAVE_DECLARE_CHOOSER_IN(avx512, chooser)   \
  inline constexpr NumberFormat name{portable::chooser, avx2::chooser, avx512::chooser};
#else
#define CLEAVE_NUMBER_FORMAT(name, chooser)    \
  CLEAVE_DECLARE_CHOOSER_IN(portable, chooser) \
  inline constexpr NumberFormat name{portable::chooser, nullptr, nullptr};
#endif
// NOLINTEND(bugprone-macro-parentheses)

// The formats that several operators have. Their kernels are in simd/formats.
CLEAVE_NUMBER_FORMAT(kFloat, float_kernel)
// The same stored floats, for a product that pairs them.
CLEAVE_NUMBER_FORMAT(kPairedFloat, paired_kernel)
CLEAVE_NUMBER_FORMAT(kInt16, int16_kernel)
CLEAVE_NUMBER_FORMAT(kInt8, int8_kernel)

// Of each so many terms of a paired product, the first two are a pair. Its K is cut between blocks.
inline constexpr int64_t kTermsPerPair = 4;
inline constexpr int64_t kPairedBlock = 128;

class WeightSurvey;

// A matrix [K, columns] as panels of kPanel columns, with zeros after the last column. A panel is a run of cache lines,
// in which each column has four bytes: one float, or two, four or eight integers that follow each other along K.
struct Weights {
  const NumberFormat* format = &kFloat;
  const std::byte* panels = nullptr;
  // Null unless they are constant floats.
  const WeightSurvey* survey = nullptr;
  // The rest have an entry for each column of the panels. This is what one step of the integers stands for.
  const float* scales = nullptr;
  // For 16-bit integers on tiles: a whole number by which they may be multiplied without passing 32,639.
  const float* headroom = nullptr;
  // For bytes: their sum, which takes the other operand's zero point out of a product.
  const int32_t* column_sums = nullptr;
  // For a format in blocks, [panels, blocks, kPanel]: a byte and a scale for each block of a column. Each may be null.
  // Paired floats have the sum of the block's pairs' products in place of a scale.
  const std::byte* blocks = nullptr;
  const float* block_scales = nullptr;
};

// How the rows of an 8-bit product become bytes.
struct Quantiser {
  enum Kind : uint8_t {
    // Each row goes through (x - centre) * smoothing and a Hadamard transform, and gets a scale of its own.
    kRotatedRows,
    // Each pixel is rounded as such a row. The pixels of a patch are then rounded again, to the largest of their
    // scales.
    kRotatedPixels,
    // Each row gets a scale of its own, and nothing else is done to it.
    kPlainRows,
    // As QuantizeLinear to uint8.
    kStatic,
  };

  Kind kind = kRotatedRows;
  // The size of the transform's blocks.
  int64_t rotation = 0;
  // Each has `period` entries, which repeat along a longer row.
  const float* centre = nullptr;
  const float* smoothing = nullptr;
  int64_t period = 0;
  // If it is static. A paired product scales each row to this root mean square, and takes nothing else from here.
  float scale = 1;
  int32_t zero_point = 0;
};

}  // namespace cleave::kernels
