// Reads UnfoldDepth's attributes, which a Convolution may have too.
#pragma once

#include "operators/unfold_depth/kernel.h"
#include "oplib/operator.h"

namespace cleave::oplib {

class DepthWindow {
 public:
  explicit DepthWindow(const Attributes& attributes);

  Ints unfolded_shape(const Input& volumes) const;
  // For all the planes. It lacks only the output.
  kernels::DepthUnfolding work_on(const Input& volumes) const;

 private:
  kernels::Window window_;
  Ints taps_;
};

}  // namespace cleave::oplib
