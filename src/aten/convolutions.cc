// Convolutions, and images as columns of patches.
#include "aten/families.h"

namespace cleave::aten {
namespace {

// All the beginnings, then all the ends. "same" puts the odd one at the end.
Ints pads_of(const Call& c, const Ints& dilations) {
  const size_t rank = dilations.size();
  Ints pads = c.text("padding").empty() ? c.ints("padding", rank) : Ints(rank, 0);
  pads.resize(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    pads[rank + axis] = pads[axis];
    if (c.text("padding") != "same") continue;
    const int64_t total = product(Ints{dilations[axis], c["weight"].fixed_size(static_cast<int64_t>(axis) + 2) - 1});
    pads[axis] = total / 2;
    pads[rank + axis] = total - total / 2;
  }
  return pads;
}

// PyTorch allows an output padding up to the dilation, and ONNX Runtime only one below the stride. Each whole stride of
// it is the same as one more zero at the end of the input.
Expr transposed_convolution(const Call& c, Expr x, const Attributes& attributes) {
  const Ints& strides = attributes.get(attr::kStrides);
  Ints extra = c.ints("output_padding", strides.size());
  Exprs zeros;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] < 1) fail("its stride is {}", strides[axis]);
    zeros.emplace_back(extra[axis] / strides[axis]);
    extra[axis] %= strides[axis];
  }
  const Expr padded = pad(x, Exprs(zeros.size(), 0), zeros);
  return emit(op::ConvTranspose, {padded, c["weight"], c["bias"]}, attributes.with({{attr::kOutputPadding, extra}}));
}

Exprs convolve(const Call& c, bool is_transposed) {
  const int64_t rank = c["weight"].rank() - 2;
  if (rank < 1) fail("its weights are {}", c["weight"].value()->type());
  if (!is_float(c.self().dtype())) fail("only floats can be convolved");
  const Ints dilations = c.ints("dilation", rank);
  const Attributes attributes{{attr::kStrides, c.ints("stride", rank)},
                              {attr::kPads, pads_of(c, dilations)},
                              {attr::kDilations, dilations},
                              {attr::kGroup, c.integer("groups")}};
  return batched(c.self(), rank, [&](Expr x) {
    return Exprs{is_transposed ? transposed_convolution(c, x, attributes)
                               : emit(op::Conv, {x, c["weight"], c["bias"]}, attributes)};
  });
}

// [kernel rows * kernel columns, patches]: each patch element's place in the flattened, padded image.
Expr patch_places(const Call& c, const Exprs& padded_sizes) {
  Exprs places;
  for (size_t axis = 0; axis < 2; ++axis) {
    const Expr kernel = c.numbers("kernel_size", 2)[axis];
    const Expr dilation = c.numbers("dilation", 2)[axis];
    const Expr stride = c.numbers("stride", 2)[axis];
    const Expr count = floor_divide(padded_sizes[axis] - dilation * (kernel - 1) - 1, stride) + 1;
    places.push_back(unsqueeze(arange(kernel) * dilation, 1) + arange(count) * stride);
  }
  const Expr grid = unsqueeze(unsqueeze(places[0] * padded_sizes[1], 1), 3) + unsqueeze(places[1], 1);
  return flatten(flatten(grid, 2, 3), 0, 1);
}

Expr image_to_columns(const Call& c) {
  const Exprs padding = c.numbers("padding", 2);
  const Expr image = pad(c.self(), padding, padding);
  const Expr places = patch_places(c, {image.size(-2), image.size(-1)});
  return flatten(take(flatten(image, -2, -1), -1, places), -3, -2);
}

Expr columns_to_image(const Call& c) {
  const Exprs padding = c.numbers("padding", 2);
  const Exprs size = c.numbers("output_size", 2);
  const Exprs padded{size[0] + padding[0] * 2, size[1] + padding[1] * 2};
  const Expr places = patch_places(c, padded);
  const Expr x = c.self();
  const Exprs planes = x.sizes(0, x.rank() - 2) + Exprs{floor_divide(x.size(-2), places.size(0))};
  const Expr blank = full(planes + Exprs{product_of(padded)}, 0, x.dtype());
  const Expr summed = scatter_slices(blank, -1, flatten(places), reshape(x, planes + Exprs{places.count()}), "add");
  const Exprs crop{-padding[0], -padding[1]};
  return pad(reshape(summed, planes + padded), crop, crop);
}

}  // namespace

Lowerings convolutions_lowerings() {
  return {
      {"conv1d conv2d conv3d(self, weight, bias?, stride=1, padding=0, dilation=1, groups=1)",
       [](const Call& c) { return convolve(c, false); }},
      {"conv_transpose1d conv_transpose2d conv_transpose3d"
       "(self, weight, bias?, stride=1, padding=0, output_padding=0, groups=1, dilation=1)",
       [](const Call& c) { return convolve(c, true); }},
      {"convolution _convolution(self, weight, bias?, stride, padding, dilation, transposed, output_padding, groups, "
       "benchmark?, deterministic?, cudnn_enabled?, allow_tf32?)",
       [](const Call& c) { return convolve(c, c.flag("transposed")); }},
      {"im2col(self, kernel_size, dilation, padding, stride)", image_to_columns},
      {"col2im(self, output_size, kernel_size, dilation, padding, stride)", columns_to_image},
  };
}

}  // namespace cleave::aten
