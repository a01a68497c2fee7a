// The kernels' interface: plain descriptions of work, and one table of functions for each instruction set.
//
// Tensors are dense float32, and images are channels-last. No pointer needs alignment, and no output may overlap an
// input. Sizes are trusted: the caller checks them, and does not call a kernel whose output is empty. The only
// exception is std::bad_alloc. Kernels keep no state between calls, so any number may run at once.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/threads.h"

namespace cleave::kernels {

// A matrix [depth, columns] is packed as [ceil(columns / kPanel), depth, kPanel], with zeros after the last column.
inline constexpr int64_t kPanel = 16;

// With 16-bit integers, two that follow each other along the depth form a pair, which takes the place of one float.
// Packed weights are then [panels, depth / 2, kPanel] pairs, and come with a scale for each column of the panels.
// See simd/int16.h.
enum class Arithmetic : uint8_t { kFloat, kInt16, kInt16WithVnni };

// Whether products may run on matrix tiles, which split each number into a high and a low part. See docs/amx.md.
struct Tiles {
  enum Unit : uint8_t { kNone, kHardware, kEmulated };

  Unit unit = kNone;
  // Otherwise the vector kernels keep the sizes at which they are faster.
  bool at_any_size = false;
};

struct Activation {
  enum Kind : uint8_t {
    kNone,
    kClip,       // To [alpha, beta].
    kLeakyRelu,  // With slope alpha.
    kSigmoid,
    kHardSigmoid,  // alpha * x + beta, clipped to [0, 1].
    kTanh,
    kSwish,  // x * sigmoid(alpha * x)
    kHardSwish,
    kGelu,
    kGeluTanh,
  };

  Kind kind = kNone;
  float alpha = 0;
  float beta = 0;
  // Halves the work beside byte products. GELU then has an absolute error of 4e-5, and SiLU a relative one of 2e-4.
  bool is_rough = false;
};

// output = activation(sum + bias + residual). The pointers may be null.
struct Epilogue {
  const float* bias = nullptr;      // [columns]
  const float* residual = nullptr;  // Shaped like the output.
  Activation activation;
};

// With a gate: output = (input @ weights + bias) * activation(input @ gate_weights + gate_bias) + residual.
struct Linear {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Arithmetic arithmetic = Arithmetic::kFloat;
  Tiles tiles;
  const float* input = nullptr;    // [rows, depth]
  const float* weights = nullptr;  // Packed.
  const float* scales = nullptr;
  // For integers on tiles: a whole number for each column of the panels, by which its integers may be multiplied
  // without passing 32,639.
  const float* headroom = nullptr;
  const float* gate_weights = nullptr;
  const float* gate_scales = nullptr;
  const float* gate_headroom = nullptr;
  const float* gate_bias = nullptr;
  Epilogue epilogue;
  float* output = nullptr;  // [rows, columns]
};

inline constexpr size_t kMostBatchAxes = 4;

// Where the matrices of a tensor lie. The row stride or the column stride is 1. A batch stride of 0 broadcasts.
struct MatrixLayout {
  std::array<int64_t, kMostBatchAxes> batch_strides{};
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// output = left @ right for each index into `batch`.
struct MatrixProducts {
  std::array<int64_t, kMostBatchAxes> batch{1, 1, 1, 1};
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Tiles tiles;
  const float* left = nullptr;
  const float* right = nullptr;
  float* output = nullptr;
  MatrixLayout left_layout;
  MatrixLayout right_layout;
  MatrixLayout output_layout;
};

struct Images {
  const float* data = nullptr;
  int64_t batch = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;

  const float* pixel(int64_t image, int64_t y, int64_t x) const {
    return data + ((image * height + y) * width + x) * channels;
  }
};

// A sliding window along one axis.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  int64_t outputs = 1;

  // Where a tap reads. It is outside the input for padding.
  int64_t position(int64_t output, int64_t tap) const { return output * stride - pad_before + tap * dilation; }
};

// activation(x * scale + shift), with a scale and a shift for each image and channel. Nothing, if they are null.
struct ChannelAffine {
  const float* scale = nullptr;
  const float* shift = nullptr;
  Activation activation;
};

// The input goes through `prologue`, is upsampled, and is padded with zeros, in that order.
struct Convolution {
  Images input;
  ChannelAffine prologue;
  // Each pixel counts twice along both axes.
  bool upsamples = false;
  Window vertical;
  Window horizontal;
  int64_t output_channels = 0;
  Arithmetic arithmetic = Arithmetic::kFloat;
  Tiles tiles;
  const float* weights = nullptr;  // [taps * input channels, output channels], packed.
  const float* scales = nullptr;
  const float* headroom = nullptr;
  Epilogue epilogue;
  float* output = nullptr;
};

// Both counts of channels are multiples of `groups`, and above 0.
struct GroupedConvolution {
  Images input;
  Window vertical;
  Window horizontal;
  int64_t groups = 1;
  int64_t output_channels = 0;
  const float* weights = nullptr;  // For each group in turn [taps * its inputs, its outputs], packed.
  Epilogue epilogue;
  float* output = nullptr;
};

struct DepthwiseConvolution {
  Images input;
  Window vertical;
  Window horizontal;
  const float* weights = nullptr;  // [taps, channels]
  Epilogue epilogue;
  float* output = nullptr;
};

struct Pooling {
  enum Kind : uint8_t { kMax, kAverage, kAverageWithPadding };

  Kind kind = kMax;
  Images input;
  Window vertical;
  Window horizontal;
  float* output = nullptr;
};

struct Upsampling {
  Images input;
  int64_t vertical_factor = 1;
  int64_t horizontal_factor = 1;
  float* output = nullptr;
};

// Finds the ChannelAffine that takes `input` to GroupNormalization(input + addend, gain, bias).
struct GroupStatistics {
  Images input;
  int64_t groups = 1;
  float epsilon = 0;
  const float* gain = nullptr;    // [channels]
  const float* bias = nullptr;    // [channels]
  const float* addend = nullptr;  // Null, or a row of channels for each image.
  int64_t addend_stride = 0;      // 0 if the images share one row.
  float* scale = nullptr;         // [batch, channels]
  float* shift = nullptr;         // [batch, channels]
};

struct ChannelScaling {
  Images input;
  ChannelAffine affine;
  float* output = nullptr;
};

// [batch, heads, tokens, last axis], dense only along the last. A stride of 0 broadcasts.
struct Heads {
  const float* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t token_stride = 0;

  const float* row(int64_t batch, int64_t head, int64_t token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }
};

// Softmax(Where(keep, scale * query @ key^T + bias, fill)) @ value. There is at least one key.
struct Attention {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;
  Heads query;
  Heads key;
  Heads value;
  // Each may be null, and has a row of `keys` for each query. `keep` is set where it is not 0.
  Heads bias;
  Heads keep;
  float scale = 1;
  float fill = 0;
  // A row whose Softmax is NaN gives zeros.
  bool zeroes_undefined_rows = false;
  Arithmetic arithmetic = Arithmetic::kFloat;
  Tiles tiles;
  float* output = nullptr;  // [batch, queries, heads, value_size]
};

// x * cos + [-(second half), first half] * sin in each head.
struct Rotation {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t tokens = 0;
  int64_t head_size = 0;
  Heads input;
  Heads cos;
  Heads sin;
  bool heads_first = false;
  float* output = nullptr;  // [batch, heads, tokens, head_size], or with tokens before heads.
};

// Layer normalisation of each row of input + residual, or RMS normalisation if it does not centre.
struct RowNormalisation {
  int64_t rows = 0;
  int64_t columns = 0;
  bool centres = true;
  float epsilon = 0;
  const float* input = nullptr;
  const float* residual = nullptr;  // May be null.
  const float* gain = nullptr;
  const float* bias = nullptr;  // May be null.
  float* output = nullptr;
  float* sum = nullptr;  // Null, or where input + residual is wanted too.
};

// Each kernel and the description that it takes.
#define CLEAVE_KERNELS(X)                     \
  X(attend, Attention)                        \
  X(rotate, Rotation)                         \
  X(normalise_rows, RowNormalisation)         \
  X(linear, Linear)                           \
  X(multiply_matrices, MatrixProducts)        \
  X(convolve, Convolution)                    \
  X(convolve_groups, GroupedConvolution)      \
  X(convolve_depthwise, DepthwiseConvolution) \
  X(pool, Pooling)                            \
  X(upsample, Upsampling)                     \
  X(find_group_statistics, GroupStatistics)   \
  X(scale_channels, ChannelScaling)

struct KernelTable {
#define CLEAVE_MEMBER(name, Work) void (*name)(const Work&, const Threads&);  // NOLINT(bugprone-macro-parentheses)
  CLEAVE_KERNELS(CLEAVE_MEMBER)
#undef CLEAVE_MEMBER
};

struct InstructionSet {
  const char* name;
  const KernelTable* kernels;
  Arithmetic int16;
  Tiles::Unit tiles = Tiles::kNone;
};

// The best that the CPU has, but no better than the one that the variable CLEAVE_ISA names at the time of the call.
// Throws std::invalid_argument if it names none.
InstructionSet choose_instruction_set();

}  // namespace cleave::kernels
