// Measures the range of every float32 tensor on the samples, and gives each its 16-bit encoding.
#pragma once

#include <unordered_map>

#include "quantise/calibration.h"
#include "targets/htp/qdq/encoding.h"

namespace cleave::htp {

class Activations {
 public:
  // All the samples count, held out or not, since a range that is too narrow costs far more than one that is too wide.
  Activations(const Model& model, const Laboratory& laboratory);

  // Null if no encoding can hold it, as for an attention mask. Constants have one too.
  const Encoding* encoding_of(const Value& value) const;
  // As it was measured. Infinite if it was not.
  Range range(const Value& value) const;

 private:
  void measure(const Model& model, const Laboratory& laboratory);
  void encode(const Value& value, size_t sample_count);
  Range range_with_headroom(const Value& value, size_t sample_count) const;

  std::unordered_map<const Value*, Range> ranges_;
  // For the input of a Softmax: the least of its rows' maxima.
  std::unordered_map<const Value*, double> least_maxima_;
  std::unordered_map<const Value*, Encoding> encodings_;
};

}  // namespace cleave::htp
