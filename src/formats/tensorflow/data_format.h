// ONNX's image operators are channels-first. Each is put between two Transposes, which the shared rules then cancel.
#pragma once

#include "formats/tensorflow/node_context.h"
#include "ops/stored/images.h"

namespace cleave::tensorflow_format {

class DataFormat {
 public:
  DataFormat(const NodeContext& context, int64_t rank)
      : perm_(context.node.text("data_format").starts_with("NC") ? iota(0, rank) : to_channels_first(rank)) {
    if (context.node.text("data_format").ends_with("VECT_C")) fail("the layout NCHW_VECT_C is not supported");
  }

  Expr enter(Expr x) const { return transpose(x, perm_); }
  Expr leave(Expr x) const { return transpose(x, inverse_permutation(perm_)); }
  int64_t rank() const { return std::ssize(perm_); }
  // Where TensorFlow has this spatial axis.
  int64_t source_axis(int64_t spatial_axis) const { return perm_[spatial_axis + 2]; }

  // The spatial part of a list with an entry for each axis. Ones, if the list is empty.
  Ints spatial(const Ints& list) const {
    if (list.empty()) return Ints(rank() - 2, 1);
    if (std::ssize(list) != rank()) fail("{} does not have {} entries", to_string(list), rank());
    if (list[perm_[0]] != 1 || list[perm_[1]] != 1) fail("{} spans the batch or the channels", to_string(list));
    constexpr int64_t kLargest = 1 << 24;
    for (const int64_t entry : list) {
      if (entry < 1 || entry > kLargest) fail("{} is out of range", to_string(list));
    }
    return pick(list, std::span(perm_).subspan(2));
  }

 private:
  Ints perm_;
};

}  // namespace cleave::tensorflow_format
