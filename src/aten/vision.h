// Sampling operators that torchvision and exporters' custom nodes share.
#pragma once

#include "aten/tensors.h"

namespace cleave::aten {

struct RoiAlignment {
  int64_t height = 1;
  int64_t width = 1;
  double scale = 1;
  // Samples along each side of a bin; 0 or less for the bin's size, rounded up.
  int64_t samples = 0;
  // Boxes move by half a cell, and are not enlarged to one cell.
  bool aligned = false;
};

// `boxes` is [count, 4] as x1, y1, x2, y2, and `images` says which image each lies in. Gives the mean of each bin.
Expr roi_align(Expr x, Expr boxes, Expr images, const RoiAlignment& settings);

struct Deformation {
  Ints strides{1, 1};
  Ints padding{0, 0};
  Ints dilations{1, 1};
  int64_t groups = 1;
  int64_t offset_groups = 1;
};

// `offsets` has a (y, x) pair for each group and kernel element. `mask` and `bias` may be None.
Expr deformable_convolution(Expr x, Expr weight, Expr bias, Expr offsets, Expr mask, const Deformation& settings);

}  // namespace cleave::aten
