// Plain descriptions of the work of the kernels in simd/. A kernel that serves only one operator is in its folder.
//
// Tensors are dense, and images are channels-last. No pointer needs alignment, and no output may overlap an
// input, though that of an 8-bit product may be its residual. Sizes are trusted: the caller checks them, and does not
// call a kernel whose output is empty. The only exception is std::bad_alloc. Kernels keep no state between calls but
// a WeightSurvey, and any number may run at once.
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/epilogue.h"
#include "kernels/numbers.h"

namespace cleave::kernels {

// Rows that are rounded for an 8-bit product. A byte stands for (byte - 128) * the scale of its row. Their length is a
// multiple of abi::int8::kPaddedTo.
struct RoundedRows {
  const uint8_t* bytes = nullptr;
  const float* scales = nullptr;
};

// Where an 8-bit product leaves its rows for the next, whose quantiser this is. There are none if `bytes` is null.
struct RoundedOutput {
  Quantiser quantiser;
  uint8_t* bytes = nullptr;
  float* scales = nullptr;
};

// output = epilogue(input @ weights). With a gate it is
// (input @ weights + bias) * gate_activation(input @ gate + gate_bias) + residual, and the epilogue has no more.
struct Linear {
  bool is_gated() const { return gate.panels != nullptr; }

  int64_t rows = 0;
  int64_t k = 0;
  int64_t columns = 0;
  Extensions extensions;
  const float* input = nullptr;  // [rows, K]
  Quantiser quantiser;
  Weights weights;
  Weights gate;
  const float* gate_bias = nullptr;
  Activation gate_activation;
  Epilogue epilogue;
  float* output = nullptr;  // [rows, columns]
  // If its data is not null, it takes the place of `output`. There is then no gate, and the epilogue has only a bias.
  ByteOutput bytes;
  // If there is one, `output` may be null.
  RoundedOutput rounded;
  // Whether these may be only some of a layer's columns. Their number must then not decide how they are rounded.
  bool is_slab = false;
};

// Finds the least and the greatest of some floats and 0. It passes over a NaN.
struct RangeSearch {
  const float* input = nullptr;
  int64_t count = 0;
  Bounds* result = nullptr;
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

  bool reads_each_input_once() const { return size == 1 && stride == 1 && pad_before == 0 && pad_after == 0; }
  // Where a tap reads. It is outside the input for padding.
  int64_t position(int64_t output, int64_t tap) const { return output * stride - pad_before + tap * dilation; }
  // From the first position that some outputs read up to their last.
  Range positions(Range some) const { return {position(some.begin, 0), position(some.end - 1, size - 1) + 1}; }
  // The length of that range for so many outputs.
  int64_t reach(int64_t count) const { return positions({0, count}).size(); }
  // The taps whose positions lie from `low` up to `high`.
  Range taps_within(int64_t output, int64_t low, int64_t high) const {
    const auto taps_below = [&](int64_t limit) {
      const int64_t distance = std::max<int64_t>(limit - position(output, 0), 0);
      // This is in inner loops, where a division would be much of the work.
      if (distance > (size - 1) * dilation) return size;
      return dilation == 1 || distance == 0 ? distance : ceil_div(distance, dilation);
    };
    return {taps_below(low), taps_below(high)};
  }
};

// TensorFlow and JAX may export a signal as an image of one column. As one row it lies the same in memory, and the
// kernels are fast along rows.
template <class Work>
Work with_a_column_as_a_row(Work work) {
  if (work.input.width == 1 && work.horizontal.reads_each_input_once()) {
    std::swap(work.input.height, work.input.width);
    std::swap(work.vertical, work.horizontal);
  }
  return work;
}

// activation(x * scale + shift), with a scale and a shift for each image and channel. Nothing, if they are null.
struct ChannelAffine {
  const float* scale = nullptr;
  const float* shift = nullptr;
  Activation activation;
};

// The input goes through `prologue`, is upsampled, and is padded with zeros, in that order.
struct Convolution {
  // Whether each patch is just the pixel of the same number.
  bool is_pointwise() const {
    return !upsamples && vertical.reads_each_input_once() && horizontal.reads_each_input_once();
  }

  Images input;
  // With a quantiser of rotated pixels, these may take the place of the input's data. There is then no prologue.
  RoundedRows rounded_input;
  ChannelAffine prologue;
  // Each pixel counts twice along both axes.
  bool upsamples = false;
  Window vertical;
  Window horizontal;
  int64_t output_channels = 0;
  Extensions extensions;
  // Its rows are the patches under the window.
  Quantiser quantiser;
  Weights weights;  // [taps * input channels, output channels]
  Epilogue epilogue;
  float* output = nullptr;
  // As for a Linear.
  RoundedOutput rounded;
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

// Query q sees the keys up to number past + q. If `window` is above 0, it sees only that many of them, the latest.
struct Causality {
  Range keys_of(Range queries, int64_t keys) const {
    if (!applies) return {0, keys};
    return {window > 0 ? std::max<int64_t>(past + queries.begin + 1 - window, 0) : 0,
            std::min(past + queries.end, keys)};
  }

  bool applies = false;
  int64_t past = 0;
  int64_t window = 0;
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
  // It must leave each query a key.
  Causality causality;
  float scale = 1;
  // If it is above 0, the scaled scores first go through soft_cap * tanh(x / soft_cap).
  float soft_cap = 0;
  // Null, or for each head one more score, whose value is 0.
  const float* sinks = nullptr;
  float fill = 0;
  // A row whose Softmax is NaN gives zeros.
  bool zeroes_undefined_rows = false;
  // That of both products' operands: floats or 16-bit integers.
  const NumberFormat* format = &kFloat;
  // Whether each query and each key is bytes times a scale, so that an 8-bit product gives the same scores.
  bool has_byte_scores = false;
  Extensions extensions;
  float* output = nullptr;  // [batch, queries, heads, value_size]
};

CLEAVE_KERNEL(linear, Linear)
CLEAVE_KERNEL(find_range, RangeSearch)
CLEAVE_KERNEL(convolve, Convolution)
CLEAVE_KERNEL(find_group_statistics, GroupStatistics)
CLEAVE_KERNEL(scale_channels, ChannelScaling)
CLEAVE_KERNEL(attend, Attention)

}  // namespace cleave::kernels
