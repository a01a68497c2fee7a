// Which int64 values provably fit in 32 bits. The HTP computes with no more, and wraps without a word.
#pragma once

#include <unordered_map>

#include "ir/node.h"

namespace cleave::htp {

// It remembers its answers, so the graph must not change while it lives.
class IntegerRanges {
 public:
  bool fits_32_bits(const Value& value);

 private:
  // In doubles, which cannot overflow and are exact far beyond 32 bits.
  struct Range {
    double low;
    double high;
  };

  Range range_of(const Value& value, int depth);
  Range computed_range(const Node& node, size_t output, int depth);
  static Range range_as_index(const Value& value, int depth);

  std::unordered_map<const Value*, Range> known_;
};

}  // namespace cleave::htp
