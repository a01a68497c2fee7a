// A token has only some hundreds of numbers, so plain loops serve. What counts is that this is one node and not forty.
#include <algorithm>

#include "kernels/scratch.h"
#include "operators/tied_lookup/tied_lookup.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::tied_lookup;
using kernels::kPanel;

// `packed` is [panels, count / kPerWord, kPanel, kPerWord].
template <int64_t kPerWord, class T>
T element_of_column(const T* packed, int64_t count, int64_t column, int64_t i) {
  return packed[(column / kPanel * count + i / kPerWord * kPerWord) * kPanel + column % kPanel * kPerWord +
                i % kPerWord];
}

// The weights, in the one number format that the node has.
class PackedColumns {
 public:
  PackedColumns(const Invocation& call, int64_t columns, int64_t k) : k_(k) {
    const int64_t padded = kernels::round_up(k, abi::int8::kPaddedTo);
    floats_ = call.input(stored::kFloats).with_shape(packed_shape(columns, {k}));
    shorts_ = call.input(stored::kShorts).with_shape(packed_shape(columns, {k / 2}, 2));
    bytes_ = call.input(stored::kBytes).with_shape(packed_shape(columns, {padded / 4}, 4));
    codes_ = call.input(stored::kCodes).with_shape(packed_shape(columns, {padded / 8}, 4));
    if (std::ranges::count(std::array<const void*, 4>{floats_, shorts_, bytes_, codes_}, nullptr) != 3)
      fail("it must have one weight tensor");
    if (shorts_ != nullptr && k % 2 != 0) fail("16-bit weights need an even number of channels");
    if (floats_ == nullptr) scales_ = read_by_column(call, stored::kScales, columns);
    if (is_rotated()) k_ = padded;
    if (codes_ == nullptr) return;
    blocks_ =
        call.input(stored::kBlocks, /*is_required=*/true).with_shape(packed_shape(columns, {k_ / abi::kCodeBlock}));
  }

  bool is_rotated() const { return bytes_ != nullptr || codes_ != nullptr; }
  // With its padding.
  int64_t k() const { return k_; }

  void read(int64_t column, float* to) const {
    const auto fill = [&](const auto& element_at) {
      const float scale = scales_ != nullptr ? scales_[column] : 1;
      for (int64_t i = 0; i < k_; ++i) to[i] = static_cast<float>(element_at(i)) * scale;
    };
    if (floats_ != nullptr) return fill([&](int64_t i) { return element_of_column<1>(floats_, k_, column, i); });
    if (shorts_ != nullptr) return fill([&](int64_t i) { return element_of_column<2>(shorts_, k_, column, i); });
    if (bytes_ != nullptr) return fill([&](int64_t i) { return element_of_column<4>(bytes_, k_, column, i); });
    fill([&](int64_t i) {
      const int block = element_of_column<1>(blocks_, k_ / abi::kCodeBlock, column, i / abi::kCodeBlock);
      const int both = element_of_column<4>(codes_, k_ / 2, column, i / 8 * 4 + i % 4);
      const int code = i % 8 < 4 ? both % 16 : both / 16;
      return (code - block / 16) * (block % 16);
    });
  }

 private:
  int64_t k_;
  const float* floats_ = nullptr;
  const int16_t* shorts_ = nullptr;
  const int8_t* bytes_ = nullptr;
  const uint8_t* codes_ = nullptr;
  const uint8_t* blocks_ = nullptr;
  const float* scales_ = nullptr;
};

void transform_blocks(float* x, int64_t count, int64_t block) {
  for (int64_t distance = 1; distance < block; distance *= 2) {
    for (int64_t first = 0; first < count; first += 2 * distance) {
      for (int64_t i = first; i < first + distance; ++i) {
        const float other = x[i + distance];
        x[i + distance] = x[i] - other;
        x[i] += other;
      }
    }
  }
}

class TiedLookup final : public Operator {
 public:
  explicit TiedLookup(const Attributes& attributes)
      : rows_(read_positive(attributes, stored::kRows)),
        channels_(read_positive(attributes, abi::kChannels)),
        rotation_(attributes.get(abi::int8::kRotation) != 0 ? read_rotation(attributes, abi::int8::kRotation) : 0) {}

  void run(const Invocation& call) const override {
    const PackedColumns columns(call, rows_, channels_);
    if (columns.is_rotated() != (rotation_ != 0) || (rotation_ != 0 && columns.k() % rotation_ != 0))
      fail("the rotation does not fit the weights");
    const float* smoothing = nullptr;
    if (rotation_ != 0) {
      const int64_t period = abi::int8::rotated_length(rotation_, channels_, 1);
      smoothing = call.input(stored::kSmoothing, /*is_required=*/true).with_shape({period});
    }
    const InputOf<int64_t> indices = call.input(stored::kIndices);
    int64_t count = 1;
    for (const int64_t size : indices.shape) count *= size;
    Ints shape = indices.shape;
    shape.push_back(channels_);
    float* output = call.output(shape);
    if (output == nullptr) return;

    constexpr int64_t kCyclesPerElement = 10;
    call.threads().for_ranges(count, kCyclesPerElement * channels_, [&](kernels::Range tokens) {
      const kernels::Scratch row(columns.k());
      for (int64_t token = tokens.begin; token < tokens.end; ++token) {
        columns.read(column_for(indices.data[token]), row.data());
        transform_blocks(row.data(), columns.k(), rotation_);
        for (int64_t i = 0; i < channels_; ++i)
          output[token * channels_ + i] = smoothing != nullptr ? row.data()[i] * smoothing[i] : row.data()[i];
      }
    });
  }

 private:
  int64_t column_for(int64_t index) const {
    if (index < -rows_ || index >= rows_)
      fail("the index " + std::to_string(index) + " is out of data bounds: the table has " + std::to_string(rows_) +
           " rows");
    return index < 0 ? index + rows_ : index;
  }

  int64_t rows_;
  int64_t channels_;
  // 0 for weights that are not rotated.
  int64_t rotation_;
};

const Registration kTiedLookup(abi::kTiedLookup, make<TiedLookup>);

}  // namespace
}  // namespace cleave::oplib
