#include "verify/image_input.h"

#include "formats/onnx/onnx.h"
#include "ir/builder.h"
#include "ops/ops.h"
#include "runtime/session.h"
#include "tensor/image.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

bool is_channel_count(Dim size) { return size == 1 || size == 3 || size == 4; }

// Bilinear with antialiasing, as Pillow and torchvision do it. Both tensors are u8[1, channels, height, width].
Tensor resized(const Tensor& image, const Ints& shape) {
  constexpr int kOpsetWithAntialias = 18;
  Model model(kOpsetWithAntialias, onnx_format::schemas());
  GraphBuilder builder(model.graph());
  Value* pixels =
      builder.add(op::Cast, {model.graph().add_input({"image"}, Type::of(image))}, {{attr::kTo, DType::kF32}});
  Value* scaled = builder.add(op::Resize, {pixels, nullptr, nullptr, builder.ints(shape)},
                              {{attr::kMode, "linear"}, {attr::kAntialias, true}, {attr::kExcludeOutside, true}});
  model.graph().add_output({"result"},
                           builder.add(op::Cast, {builder.add(op::Round, {scaled})}, {{attr::kTo, DType::kU8}}));
  return RuntimeSession::open_bytes(onnx_format::write_bytes(model), literal_session()).run({{"image", image}}).front();
}

}  // namespace

Tensor image_for(const Value& input, const Bytes& file) {
  const bool has_image_rank = input.has_rank(3) || input.has_rank(4);
  const bool is_channels_first = has_image_rank && is_channel_count(input.dim(-3));
  if (!is_channels_first && !(has_image_rank && is_channel_count(input.dim(-1))))
    fail("the input is {}, which is no image of 1, 3 or 4 channels", input.type());
  const int64_t height_axis = is_channels_first ? -2 : -3;
  const Tensor decoded = decode_image(file, input.dim(is_channels_first ? -3 : -1).value());

  Ints shape{1, decoded.shape()[2], decoded.shape()[0], decoded.shape()[1]};
  Tensor image = transposed(decoded, {2, 0, 1}).reshaped(shape);
  for (const int64_t side : {0, 1})
    shape[2 + side] = input.dim(height_axis + side).constant().value_or(shape[2 + side]);
  if (shape != image.shape()) image = resized(image, shape);
  if (!is_channels_first) image = transposed(image, {0, 2, 3, 1});
  return input.has_rank(4) ? image : image.reshaped({image.shape().begin() + 1, image.shape().end()});
}

}  // namespace cleave
